//! Outrider's operator: it injects sidecars, admits policies, and delivers each pod its bundle.
//!
//! The decisions are pure functions, in [`pod`] and [`desired`]. The other modules feed them and carry out the result.

mod admission;
mod archive;
mod certificates;
mod desired;
mod events;
mod metrics;
mod observe;
mod operator;
mod pod;
mod publish;
mod retry_after;
mod self_test;
mod serve;
mod settings;
mod sidecars;
mod text;

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::operator::Operator;

/// The Kubernetes operator of Outrider. Its Helm chart runs it.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Serve the webhooks and the sidecars.
    Run(Box<settings::Args>),
    /// Keep the sidecars' audit records, and search them.
    Archive(archive::Args),
    /// Check an installation with dry runs, as `helm test` does.
    SelfTest,
}

fn main() -> anyhow::Result<()> {
    let command = Command::parse();
    outrider_telemetry::init_logging();
    let _log = outrider_telemetry::log_in_background()?;
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    // The work is light, and a thread for each core of a large node would only cost memory.
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let stop = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        match command {
            Command::Run(args) => operator::run(*args, stop).await?,
            Command::Archive(args) => archive::run(args, stop).await?,
            Command::SelfTest => tokio::select! {
                outcome = self_test::self_test() => outcome?,
                () = stop => anyhow::bail!("the test was stopped"),
            },
        }
        Ok(())
    })
}
