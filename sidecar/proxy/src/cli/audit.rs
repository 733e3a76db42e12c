//! `outrider audit verify`: checks an audit log against its chain and its checkpoints.

use std::path::PathBuf;
use std::process::ExitCode;

use outrider_audit::{Options, Summary, findings_of, verify_files};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Find an edited, dropped, reordered or truncated record. Exit status 1 names the first.
    Verify {
        /// An audit file (its rotated files and findings are found), saved `kubectl logs` output, or - for
        /// stdin. Give several oldest first.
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
    let summary = verify_files(&logs, &checkpoints, options)?;
    // One that has been deleted leaves its checkpoints behind, and is an error.
    let was_kept = |findings: &PathBuf| findings.exists() || findings.with_extension("checkpoints").exists();
    let findings = logs.last().map(|log| findings_of(log)).filter(was_kept);
    let findings = findings.map(|path| verify_files(std::slice::from_ref(&path), &[], options).map(|it| (path, it)));
    let findings = findings.transpose()?;

    let names: Vec<_> = summary.chains.iter().map(|part| part.chain.as_str()).collect();
    println!("ok: {} records verified in chain {}", summary.records, names.join(", ").escape_debug());
    describe(&summary);
    match findings {
        Some((path, summary)) if summary.records > 0 => {
            println!("ok: {} findings verified in {}", summary.records, path.display());
            describe(&summary);
        }
        None if summary.chains.iter().any(|part| *part.records.start() > 1) => {
            println!("note: no findings log lies beside it, so the findings of the earlier records were not seen");
        }
        _ => {}
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(summary: &Summary) {
    let Summary { unsigned, torn, .. } = *summary;
    for part in &summary.chains {
        println!("{part}");
    }
    if unsigned > 0 {
        println!("note: no checkpoint covers the last {unsigned} yet");
    }
    if torn > 0 {
        println!("note: passed over {torn} unfinished line(s), as a crash leaves them");
    }
}
