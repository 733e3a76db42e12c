//! `kubectl outrider`: the operator's day. It acts only with the user's own credentials.

mod approvals;
mod archive;
mod audit;
mod cluster;
mod decisions;
mod effective;
mod explain;
mod learn;
mod output;
mod overrides;
mod pins;
mod spelling;
mod status;
mod ui;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use outrider_api::Verdict;

use crate::cluster::Connection;
use crate::output::Format;

/// See and steer the pods that Outrider guards.
#[derive(Parser)]
#[command(name = "kubectl-outrider", bin_name = "kubectl outrider", version)]
struct Cli {
    #[command(flatten)]
    connection: Connection,
    /// The output format.
    #[arg(short, long, global = true, value_enum, default_value_t)]
    output: Format,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show each pod as guarded, stale, bypassable or unguarded, with its policies.
    Status(status::Args),
    /// Print all that is in force on a pod, and where each part came from.
    Effective {
        /// The pod.
        pod: String,
    },
    /// Search the archived decisions, of pods that are gone too, and verify their chains.
    Audit(audit::Args),
    /// Say why a decision was made, and print the narrowest exception.
    Explain(explain::Args),
    /// Print a least-privilege GuardPolicy from what pods have done. It is never applied.
    Learn(learn::Args),
    /// List the calls that wait for a person.
    Approvals(approvals::ListArgs),
    /// Let a waiting call run.
    Approve(approvals::ApproveArgs),
    /// Refuse a waiting call.
    Deny(approvals::AnswerArgs),
    /// List pinned tools, or show one pin with the change that waits.
    Pins(pins::ListArgs),
    /// Accept the changed definition of a pinned tool.
    Accept(pins::AcceptArgs),
    /// Put pods in Audit or Lockdown for a limited time.
    Override(overrides::Args),
    /// Print a pod's audit checkpoints, for `outrider audit verify`.
    Checkpoints {
        /// The pod, which may be gone.
        pod: String,
    },
    /// Serve a local page with approvals, live decisions and pod status.
    Ui(ui::Args),
    /// Print a shell's completion script for `kubectl-outrider`.
    Completion { shell: clap_complete::Shell },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run(Cli::parse()).await.unwrap_or_else(|error| {
        eprintln!("error: {}", outrider_control::display::spell_out(&error.to_string()));
        ExitCode::FAILURE
    })
}

async fn run(Cli { connection, output, command }: Cli) -> anyhow::Result<ExitCode> {
    let cluster = || connection.open();
    match command {
        Command::Status(args) => return Ok(status::run(&cluster().await?, args, output).await?),
        Command::Effective { pod } => effective::run(&cluster().await?, &pod, output).await?,
        Command::Audit(args) => return Ok(audit::run(&cluster().await?, args, output).await?),
        Command::Explain(args) => explain::run(&connection, args, output).await?,
        Command::Learn(args) => learn::run(&connection, args, output).await?,
        Command::Approvals(args) => approvals::list(&cluster().await?, args, output).await?,
        Command::Approve(args) => approvals::approve(&cluster().await?, args, output).await?,
        Command::Deny(args) => {
            approvals::give(&cluster().await?, args, outrider_api::Answer::new(Verdict::Deny), output).await?
        }
        Command::Pins(args) => pins::list(&cluster().await?, args, output).await?,
        Command::Accept(args) => pins::accept(&cluster().await?, args, output).await?,
        Command::Override(args) => overrides::run(&cluster().await?, args, output).await?,
        Command::Checkpoints { pod } => decisions::print_checkpoints(&cluster().await?, &pod).await?,
        Command::Ui(args) => ui::run(cluster().await?, args).await?,
        Command::Completion { shell } => {
            let (mut command, mut script) = (Cli::command().bin_name("kubectl-outrider"), Vec::new());
            clap_complete::generate(shell, &mut command, "kubectl-outrider", &mut script);
            output::print(&String::from_utf8_lossy(&script));
        }
    }
    Ok(ExitCode::SUCCESS)
}
