//! How wasmtime is set up: what the compiler and the runtime must agree on, the instance pool, and linking.

use std::sync::Arc;

use outrider_component::ConfigSchema;
use wasmtime::component::{Component, HasSelf, Linker};
use wasmtime::{Config, Enabled, Engine, InstanceAllocationStrategy, PoolingAllocationConfig};

use crate::bindings::{Guard, GuardPre};
use crate::call::State;
use crate::ticker::Ticker;
use crate::{LoadError, describe};

/// Calls that may run at once, besides one on each core. A slot is only address space until it is used.
const SPARE_SLOTS: u32 = 128;
const TABLES_PER_GUARD: u32 = 4;
const CORE_INSTANCES_PER_GUARD: u32 = 16;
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
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(1024) as u32);
    let slots = SPARE_SLOTS + cores;
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(slots)
        .total_memories(slots)
        .total_tables(slots * TABLES_PER_GUARD)
        .total_core_instances(slots * CORE_INSTANCES_PER_GUARD)
        .max_memories_per_component(1)
        .max_tables_per_component(TABLES_PER_GUARD)
        .max_core_instances_per_component(CORE_INSTANCES_PER_GUARD)
        .max_unused_warm_slots(8 + cores)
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
    linker: Linker<State>,
}

impl Runtime {
    pub fn start() -> Result<Self, LoadError> {
        let failed = |error| LoadError::Runtime(describe(&error));
        let engine = Engine::new(&config()).map_err(failed)?;
        let mut linker = Linker::new(&engine);
        Guard::add_to_linker::<_, HasSelf<State>>(&mut linker, |state| state).map_err(failed)?;
        let ticker = Ticker::start(engine.clone()).map_err(|error| LoadError::Runtime(error.to_string()))?;
        Ok(Self { engine, ticker, linker })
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
