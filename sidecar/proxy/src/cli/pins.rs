//! `outrider pins`: shows the tool definitions pinned with no cluster, and lets a person accept a change.

use std::path::PathBuf;
use std::process::ExitCode;

use outrider_control::display::spell_out;
use outrider_runtime::{PinFile, default_state_dir};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The state folder of the proxy or stdio wrapper [default: ~/.local/state/outrider]
    #[arg(long, global = true, value_name = "DIR", env = outrider_control::pod::env::STATE_DIR)]
    state_dir: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// List each pinned tool, and what has changed.
    List,
    /// Make a tool's changed definition its pin.
    Accept { server: String, tool: String },
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let file = PinFile::new(&args.state_dir.unwrap_or_else(default_state_dir));
    match args.command {
        Command::Accept { server, tool } => {
            file.accept(&server, &tool)?;
            println!("accepted");
        }
        // Servers write all of this, so it is escaped before it reaches a terminal.
        Command::List => {
            for (server, tools) in file.list()? {
                for (tool, pin) in tools {
                    let state = if pin.changed.is_some() { "changed" } else { "pinned" };
                    println!("{state:7} {} {} {}", server.escape_debug(), tool.escape_debug(), pin.digest);
                    if let Some(change) = pin.changed {
                        println!(
                            "        was: {}\n        now: {}",
                            spell_out(&pin.definition),
                            spell_out(&change.definition)
                        );
                    }
                }
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}
