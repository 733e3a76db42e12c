//! How wasmtime is set up: what the compiler and the runtime must agree on, the instance pool, and linking.

use std::sync::Arc;

use outrider_component::{ConfigSchema, MAX_CORE_INSTANCES, MAX_MEMORIES, MAX_TABLE_ELEMENTS, MAX_TABLES};
use tokio::sync::Semaphore;
use wasmtime::component::{Component, HasSelf, Linker};
use wasmtime::{Config, Enabled, Engine, InstanceAllocationStrategy, PoolingAllocationConfig};

use crate::bindings::{Guard, GuardPre};
use crate::call::State;
use crate::ticker::Ticker;
use crate::{LoadError, describe};

/// Calls of all guards on blocking threads. A slot of the pool takes 4 GiB of address space, and an arm64 kernel with
/// 39-bit addresses has 512 in all.
const LONG_CALLS: u32 = 16;
/// A finished call's memory is wiped in place up to this size, which spares the next call its page faults.
const KEEP_RESIDENT: usize = 512 << 10;

/// The settings that shape compiled code.
pub(crate) fn compiler_config() -> Config {
    let mut config = Config::new();
    config
        .epoch_interruption(true)
        .wasm_backtrace_max_frames(None)
        .generate_address_map(false)
        .native_unwind_info(false);
    config
}

/// The runtime's settings. Public so that a benchmark can time bare wasmtime under the same ones.
pub fn config() -> Config {
    let workers = tokio::runtime::Handle::try_current().map_or(1, |runtime| runtime.metrics().num_workers());
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get()).max(workers).min(1024) as u32;
    // One more for the trial start of a guard that is being loaded.
    let slots = LONG_CALLS + threads + 1;
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(slots)
        .total_memories(slots)
        .total_tables(slots * MAX_TABLES)
        .total_core_instances(slots * MAX_CORE_INSTANCES)
        .max_memories_per_component(MAX_MEMORIES)
        .table_elements(MAX_TABLE_ELEMENTS)
        .max_tables_per_component(MAX_TABLES)
        .max_core_instances_per_component(MAX_CORE_INSTANCES)
        .max_unused_warm_slots(8 + threads)
        .linear_memory_keep_resident(KEEP_RESIDENT)
        .table_keep_resident(64 << 10)
        .pagemap_scan(Enabled::Auto);
    let mut config = compiler_config();
    config.allocation_strategy(InstanceAllocationStrategy::Pooling(pool));
    config
}

pub(crate) struct Runtime {
    pub engine: Engine,
    pub ticker: Ticker,
    pub long_calls: Arc<Semaphore>,
    linker: Linker<State>,
}

impl Runtime {
    pub fn start() -> Result<Self, LoadError> {
        let failed = |error| LoadError::Runtime(describe(&error));
        let engine = Engine::new(&config()).map_err(failed)?;
        let mut linker = Linker::new(&engine);
        Guard::add_to_linker::<_, HasSelf<State>>(&mut linker, |state| state).map_err(failed)?;
        let ticker = Ticker::start(engine.clone()).map_err(|error| LoadError::Runtime(error.to_string()))?;
        Ok(Self { engine, ticker, long_calls: Arc::new(Semaphore::new(LONG_CALLS as usize)), linker })
    }
}

/// A compiled module with its imports resolved and its exports found.
pub(crate) struct Linked {
    pub runtime: Arc<Runtime>,
    pub pre: GuardPre<State>,
    pub schema: ConfigSchema,
}

impl Linked {
    pub fn new(runtime: Arc<Runtime>, component: &Component, schema: ConfigSchema) -> Result<Self, LoadError> {
        let pre = runtime.linker.instantiate_pre(component).and_then(GuardPre::new);
        Ok(Self { pre: pre.map_err(|error| LoadError::Start(describe(&error)))?, runtime, schema })
    }
}
