//! `outrider audit verify`: checks an audit log against its chain and its checkpoints.

use std::path::PathBuf;
use std::process::ExitCode;

use outrider_audit::{Options, Summary, verify_files};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Find an edited, dropped, reordered or truncated record. Exit status 1 names the first.
    Verify {
        /// An audit file (its rotated files are found), saved `kubectl logs` output, or - for stdin.
        /// Give several oldest first.
        #[arg(required = true, value_name = "FILE")]
        logs: Vec<PathBuf>,
        /// A file of checkpoints, instead of those beside the log. May be repeated.
        #[arg(long, alias = "checkpoint", value_name = "FILE")]
        checkpoints: Vec<PathBuf>,
        /// The log may lack its beginning, as after `kubectl logs --since` or the kubelet's rotation.
        #[arg(long)]
        partial: bool,
        /// Check the chain alone, which cannot show that its end was cut off or that all of it was rewritten.
        #[arg(long, conflicts_with = "checkpoints")]
        no_checkpoints: bool,
    },
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Command::Verify { logs, checkpoints, partial, no_checkpoints } = args.command;
    let options = Options { partial, unsigned: no_checkpoints, other_logs: false };
    let Summary { records, unsigned, torn, chains, .. } = verify_files(&logs, &checkpoints, options)?;
    println!("ok: {records} records verified in chain {}", chains.join(", ").escape_debug());
    if unsigned > 0 {
        println!("note: no checkpoint covers the last {unsigned} yet");
    }
    if torn > 0 {
        println!("note: passed over {torn} unfinished line(s), as a crash leaves them");
    }
    Ok(ExitCode::SUCCESS)
}
