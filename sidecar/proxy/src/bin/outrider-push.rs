//! `outrider guard push`. It is a program of its own so that the sidecar's holds no OCI client.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context as _;
use clap::Parser;
use outrider_modules::{Credentials, Fetcher, Module, Settings};

/// Check a guard, push it to an OCI registry, and print the reference that pins it.
#[derive(Debug, Parser)]
#[command(bin_name = "outrider guard push")]
struct Push {
    /// The component, as `cargo build` wrote it.
    file: PathBuf,
    /// oci://REGISTRY/NAME:TAG
    reference: String,
    /// Log in with this name and a password from stdin, instead of what `docker login` wrote.
    #[arg(long)]
    username: Option<String>,
    /// The registry speaks HTTP without TLS.
    #[arg(long)]
    plain_http: bool,
    /// PEM certificates to trust for the registry, besides the system's.
    #[arg(long, env = "OUTRIDER_REGISTRY_CA", value_name = "FILE")]
    registry_ca: Option<PathBuf>,
    /// The largest WASM module.
    #[arg(long, env = "OUTRIDER_MAX_MODULE_BYTES", default_value_t = Settings::default().max_module_bytes)]
    max_module_bytes: usize,
}

fn main() -> ExitCode {
    let args = Push::parse();
    outrider_telemetry::init_logging();
    match push(args) {
        Ok(reference) => {
            println!("{reference}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("outrider: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn push(args: Push) -> anyhow::Result<String> {
    let module = Module::from_file(&args.file, args.max_module_bytes)?;
    let registry = args.reference.trim_start_matches("oci://").split('/').next().unwrap_or_default();
    let credentials = match &args.username {
        Some(username) => {
            let password = std::io::read_to_string(std::io::stdin()).context("cannot read the password from stdin")?;
            let mut credentials = Credentials::default();
            credentials.add(registry, username, &password);
            credentials
        }
        None => docker_logins()?,
    };
    let fetcher = Fetcher::new(Settings {
        plain_http_registries: args.plain_http.then(|| registry.to_owned()).into_iter().collect(),
        registry_ca: args.registry_ca,
        ..Settings::default()
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(runtime.block_on(fetcher.push(&args.reference, &module, &credentials))?)
}

fn docker_logins() -> anyhow::Result<Credentials> {
    let mut credentials = Credentials::default();
    let folder = std::env::var_os("DOCKER_CONFIG").map(PathBuf::from);
    let Some(folder) = folder.or_else(|| Some(std::env::home_dir()?.join(".docker"))) else { return Ok(credentials) };
    let path = folder.join("config.json");
    let context = || format!("cannot use {}", path.display());
    match std::fs::read(&path) {
        Ok(json) => credentials.add_docker_config(&json).with_context(context)?,
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error).with_context(context),
    }
    Ok(credentials)
}
