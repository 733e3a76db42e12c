//! The host, with the real guards that `make guards` builds.

mod limits;
mod loading;
mod verdicts;

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use outrider_inspect::{CustomGuard as _, Destination, GuardInput, GuardOutput, Phase};
use outrider_wasm::{Compiler, GuardSpec, LoadError, Module, Settings, WasmGuard, WasmHost};
use serde_json::Value;

static HOST: LazyLock<WasmHost> = LazyLock::new(|| WasmHost::new(settings(), Compiler::InProcess));
/// Keeps the module compiled for all tests.
static MISBEHAVING: LazyLock<Arc<WasmGuard>> =
    LazyLock::new(|| HOST.load(&module("test/misbehaving"), &spec(&Value::Null)).unwrap());

fn guards_dir() -> PathBuf {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/guards");
    assert!(dir.join("test/misbehaving.wasm").exists(), "the guards are not built: run `make guards`");
    dir
}

fn settings() -> Settings {
    Settings { builtin_guards: guards_dir(), ..Settings::default() }
}

fn module(name: &str) -> Module {
    settings().local_module(&format!("file://{name}.wasm"), &guards_dir()).unwrap()
}

fn spec(config: &Value) -> GuardSpec<'_> {
    GuardSpec { name: "test", config, timeout: Duration::from_secs(10), memory: 16 << 20 }
}

fn misbehaving_with(spec: GuardSpec) -> Result<Arc<WasmGuard>, LoadError> {
    LazyLock::force(&MISBEHAVING);
    HOST.load(&module("test/misbehaving"), &spec)
}

async fn judge(guard: &WasmGuard, texts: &[&str]) -> Result<GuardOutput, String> {
    let destination = Destination::new("example.com", 443, true);
    let texts = &texts.iter().map(|&text| text.to_owned()).collect();
    let input = GuardInput { phase: Phase::Request, destination: &destination, tool: None, arguments: None, texts };
    guard.judge(input).await.map_err(|failure| failure.0)
}

fn warn(reason: &str) -> Result<GuardOutput, String> {
    Ok(GuardOutput::Warn { reason: reason.to_owned() })
}
