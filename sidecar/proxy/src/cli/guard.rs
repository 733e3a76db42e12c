//! `outrider guard`: publishes a WASM guard, and is the child process in which the sidecar compiles one.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::Context as _;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Check a guard, push it to an OCI registry, and print the reference that pins it.
    #[command(disable_help_flag = true)]
    Push {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    #[command(hide = true)]
    Compile {
        #[arg(long)]
        memory: u64,
    },
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::Push { arguments } => {
            let program = std::env::current_exe()?.with_file_name("outrider-push");
            let error = std::process::Command::new(&program).args(arguments).exec();
            return Err(error).with_context(|| format!("cannot run {}, which comes with outrider", program.display()));
        }
        Command::Compile { memory } => {
            if let Err(error) = outrider_wasm::compile_stdin_to_stdout(memory) {
                eprintln!("{error}");
                return Ok(ExitCode::FAILURE);
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}
