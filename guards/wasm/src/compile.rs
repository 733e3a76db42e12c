//! Compiles modules in a short-lived child process. The compiler's memory goes back to the system when it ends, and a
//! module that is made to exhaust the compiler ends only the child.

use std::io::{Read as _, Write as _};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use outrider_budget::{Reservation, budget};
use outrider_component::Module;
use outrider_control::display::one_line;
use rustix::process::{Resource, Rlimit, setrlimit};
use wasmtime::Engine;
use wasmtime::component::Component;

use crate::engine::compiler_config;
use crate::{LoadError, MAX_CAUSE_BYTES, describe};

const MAX_CPU_SECONDS: u64 = 120;
const MAX_MEMORY_BYTES: usize = 1 << 30;
/// What a module of ordinary size takes to compile, with room to spare.
const USUAL_MEMORY_BYTES: usize = 48 << 20;

#[derive(Clone, Debug)]
pub enum Compiler {
    /// Runs the running program again, as `outrider guard compile`.
    Child,
    /// For commands that end soon anyway, and for tests.
    InProcess,
}

impl Compiler {
    pub(crate) fn compile(&self, engine: &Engine, module: &Module) -> Result<Component, LoadError> {
        let component = match self {
            Self::InProcess => Component::from_binary(engine, module.bytes()),
            Self::Child => {
                let code = run_child(module.bytes()).map_err(LoadError::Compile)?;
                // SAFETY: this is what `precompile_component` wrote just now in our own program, read from a pipe that
                // nobody else holds. The child ended with success, so it is whole.
                unsafe { Component::deserialize(engine, code) }
            }
        };
        component.map_err(|error| LoadError::Compile(describe(&error)))
    }
}

fn run_child(wasm: &[u8]) -> Result<Vec<u8>, String> {
    let failed = |error: std::io::Error| format!("cannot run the compiler: {error}");
    // The link still leads to this very program after an upgrade has replaced the file.
    let link = PathBuf::from("/proc/self/exe");
    let program = if link.exists() { link } else { std::env::current_exe().map_err(failed)? };
    let reservation = reserve_memory();
    let memory = if budget().limit().is_some() { reservation.size() } else { MAX_MEMORY_BYTES };
    let mut child = Command::new(program)
        .args(["guard", "compile", "--memory", &memory.to_string()])
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(failed)?;
    // If the child stops reading, its exit tells why.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(wasm));
    let output = child.wait_with_output().map_err(failed)?;
    match output.status.code() {
        Some(0) => Ok(output.stdout),
        Some(_) => Err(one_line(String::from_utf8_lossy(&output.stderr).trim(), MAX_CAUSE_BYTES)),
        None => Err(format!(
            "the compiler was stopped ({}); it may use {MAX_CPU_SECONDS} s of CPU and the {} MiB that the sidecar's \
             memory limit leaves",
            output.status,
            memory >> 20
        )),
    }
}

/// Kubernetes kills a whole container that passes its limit, so the child must fail before that. Traffic keeps a part.
fn reserve_memory() -> Reservation {
    let mut reservation = budget().reservation();
    if budget().limit().is_some() {
        let size = |spare: usize| (spare / 4 * 3).max(USUAL_MEMORY_BYTES.min(spare / 8 * 7)).min(MAX_MEMORY_BYTES);
        while !reservation.try_resize(size(budget().spare())) {}
    }
    reservation
}

/// The child's work: a component comes in, and native code for this machine goes out.
pub fn compile_stdin_to_stdout(max_memory: u64) -> Result<(), String> {
    for (resource, limit) in [(Resource::Cpu, MAX_CPU_SECONDS), (Resource::Data, max_memory), (Resource::Core, 0)] {
        // It fails only where a lower limit already holds.
        let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
    // If memory runs out all the same, the kernel should end this process and not the sidecar.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");

    let mut wasm = Vec::new();
    std::io::stdin().read_to_end(&mut wasm).map_err(|error| error.to_string())?;
    let code = Engine::new(&compiler_config()).and_then(|engine| engine.precompile_component(&wasm));
    let mut stdout = std::io::stdout().lock();
    stdout.write_all(&code.map_err(|error| describe(&error))?).and_then(|()| stdout.flush()).map_err(|e| e.to_string())
}
