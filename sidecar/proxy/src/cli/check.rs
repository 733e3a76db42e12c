//! `outrider check`: validates policy files as admission would, and the modules that can be had with no cluster.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use outrider_policy::{GuardKind, Loaded, Policy, Target, compile, line_of, load};
use outrider_wasm::{Compiler, GuardSpec, WasmHost};

#[derive(clap::Args)]
pub struct Args {
    /// Check for `outrider proxy`, not for a cluster. A file that names a file:// module is always checked so.
    #[arg(long)]
    standalone: bool,
    #[command(flatten)]
    wasm: outrider_wasm::Settings,
    /// The policy files; - is standard input.
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let host = WasmHost::new(args.wasm, Compiler::InProcess);
    let mut code = ExitCode::SUCCESS;
    for file in &args.files {
        match check(file, args.standalone, &host) {
            Ok(Loaded { policies, overrides }) => {
                let ids = policies.iter().map(Policy::id).chain(overrides.iter().map(|item| item.id()));
                ids.for_each(|id| println!("{}: {id} is valid", file.display()));
            }
            Err(problems) => {
                eprintln!("{problems}");
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}

fn is_local(module: &str) -> bool {
    module.starts_with("file://")
}

fn check(file: &Path, standalone: bool, host: &WasmHost) -> Result<Loaded, String> {
    let name = file.display().to_string();
    let content = match name.as_str() {
        "-" => std::io::stdin().lock().bytes().collect(),
        _ => std::fs::read(file),
    };
    let content = content.map_err(|error| format!("{name}: {error}"))?;
    let load = |target| load(&name, &content, target).map_err(|errors| errors.to_string());
    let loaded = load(Target::Standalone)?;
    for policy in &loaded.policies {
        for warning in policy.warnings() {
            eprintln!("{name}:{}: warning: {warning}", line_of(&content, &policy.name, &warning.field));
        }
    }
    let has_local = |policy: &Policy| policy.spec.wasm_guards().any(|(_, wasm)| is_local(&wasm.module));
    if !standalone && !loaded.policies.iter().any(has_local) {
        return load(Target::Cluster);
    }
    let mut problems = Vec::new();
    for policy in &loaded.policies {
        let plan = compile(vec![policy.clone()], Vec::new(), None).and_then(|bundle| bundle.plan(SystemTime::now()));
        for guard in plan.map_err(|error| format!("{name}: {error}"))?.guards {
            let GuardKind::Wasm(wasm) = &guard.kind else { continue };
            if !standalone && !is_local(&wasm.module) {
                continue;
            }
            let module = host.settings().local_module(&wasm.module, file.parent().unwrap_or(Path::new(".")));
            let (config, timeout, memory) = (&wasm.config, wasm.timeout, wasm.memory as usize);
            let spec = GuardSpec { name: &guard.origin.rule, config, timeout, memory };
            if let Err(error) = module.and_then(|module| host.load(&module, &spec)) {
                let field = format!("{}.wasm", guard.origin.field);
                problems.push(format!("{name}:{}: {field}: {error}", line_of(&content, &policy.name, &field)));
            }
        }
    }
    if problems.is_empty() { Ok(loaded) } else { Err(problems.join("\n")) }
}
