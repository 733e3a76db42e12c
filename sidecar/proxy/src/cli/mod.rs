//! The command line: one file for each subcommand.

mod audit;
mod check;
mod check_settings;
mod guard;
mod node_agent;
mod pins;
mod proxy;
mod scan;
mod sidecar;
mod test;

use std::process::ExitCode;

use clap::Parser;

/// Guards everything that an AI agent sends or fetches.
#[derive(Parser)]
#[command(name = "outrider", version)]
enum Command {
    /// Run as a plain HTTP proxy, with no cluster.
    Proxy(proxy::Args),
    /// Run beside an agent in a pod. The operator adds this container.
    Sidecar(sidecar::Args),
    /// Capture a node's pods that may have no capability. The chart runs this as a DaemonSet.
    NodeAgent(node_agent::Args),
    /// Judge text with a policy's guards.
    Scan(scan::Args),
    /// Guard an MCP server that speaks over stdio, or bridge a stdio client to an HTTP server.
    Stdio(crate::stdio::Args),
    /// Check an audit log.
    Audit(audit::Args),
    /// Review the tool definitions that were pinned with no cluster.
    Pins(pins::Args),
    /// Validate policy files as admission would.
    Check(check::Args),
    /// Run files of test cases against policies.
    Test(test::Args),
    /// Publish a WASM guard.
    Guard(guard::Args),
    #[command(hide = true)]
    AwaitSidecar,
    #[command(hide = true)]
    CheckSettings,
}

pub fn run() -> anyhow::Result<ExitCode> {
    let command = Command::parse();
    outrider_telemetry::init_logging();
    match command {
        Command::Proxy(args) => proxy::run(args),
        Command::Scan(args) => scan::run(args),
        Command::Stdio(args) => Ok(crate::stdio::run(args)?),
        Command::Audit(args) => audit::run(args),
        Command::Pins(args) => pins::run(args),
        Command::Check(args) => check::run(args),
        Command::Test(args) => test::run(&args),
        Command::Guard(args) => guard::run(args),
        Command::AwaitSidecar => sidecar::await_ready(),
        Command::CheckSettings => check_settings::run(),
        Command::NodeAgent(args) => node_agent::run(args),
        Command::Sidecar(args) => sidecar::run(args),
    }
}
