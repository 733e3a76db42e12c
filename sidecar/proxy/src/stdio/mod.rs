//! `outrider stdio`: stands between an MCP client and a server that it starts, or one that it reaches over HTTP.

mod bridge;
mod child;
mod frame;
mod guard;
mod message;
mod name;
#[cfg(test)]
mod pod_tests;
mod pump;
mod relay;
mod service;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use outrider_control::pod::path;
use outrider_inspect::Session;
use outrider_runtime::{Role, Runtime, StartError, parse_size};
use tokio::sync::{mpsc, oneshot};

use child::{Child, Signals, status_of_signal};
use guard::Guard;
use message::{Delivery, Side};
use pump::{Inspector, Pump, Sink, Source, pipe_sink, pipe_source};
use relay::Relay;
pub use service::serve;

const LIMIT_FLAG: &str = "--max-message-bytes";
/// How long the output of a server that has exited may stay open and silent; a process that it left may hold it.
const LAST_WORDS: Duration = Duration::from_millis(500);

#[derive(Debug, clap::Args)]
#[group(id = "stdio")]
pub struct Args {
    /// What rules, pins and audit records call the server [default: its program or package, or the URL's host]
    #[arg(long, value_name = "NAME", value_parser = name::checked)]
    name: Option<String>,
    #[command(flatten)]
    bridge: bridge::Args,
    /// The sidecar's socket [default: the pod's, unless --policy is given]
    #[arg(long, env = "OUTRIDER_STDIO_SOCKET", value_name = "PATH", conflicts_with = "policies")]
    socket: Option<PathBuf>,
    /// The server and its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true, required_unless_present = "url", conflicts_with = "url")]
    command: Vec<OsString>,
    /// The largest message. Under a sidecar, its --max-body-bytes applies instead
    #[arg(long, env = "OUTRIDER_MAX_MESSAGE_BYTES", value_name = "SIZE", help_heading = "Limits")]
    #[arg(default_value = "32Mi", value_parser = parse_size)]
    max_message_bytes: usize,
    #[command(flatten)]
    runtime: outrider_runtime::Args,
}

#[derive(Debug, thiserror::Error)]
pub enum StdioError {
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Bridge(#[from] bridge::BridgeError),
    #[error("cannot reach the sidecar at {}, so nothing may pass: {error}", socket.display())]
    Sidecar { socket: PathBuf, error: io::Error },
    #[error("the sidecar has gone, so nothing may pass: {0}")]
    Unjudged(io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub fn run(args: Args) -> Result<ExitCode, StdioError> {
    let _log = outrider_telemetry::log_in_background()?;
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = executor.block_on(async {
        let pods = Path::new(path::STDIO_SOCKET);
        let socket =
            args.socket.clone().or_else(|| (args.runtime.policies.is_empty() && pods.exists()).then(|| pods.into()));
        if let Some(socket) = socket {
            return wrap(&args, Authority::Sidecar(socket)).await;
        }
        let runtime = Runtime::start(args.runtime.clone(), Role::Stdio).await?;
        let outcome = wrap(&args, Authority::Files(runtime.clone())).await;
        runtime.shutdown().await;
        outcome
    });
    executor.shutdown_background();
    outcome.map(ExitCode::from)
}

/// Whose policy applies.
enum Authority {
    Files(Runtime),
    Sidecar(PathBuf),
}

async fn wrap(args: &Args, authority: Authority) -> Result<u8, StdioError> {
    // Room for every call that may await approval, and for the answers to a server that is slow to read them.
    let later = mpsc::channel(1024);
    let in_pod = matches!(authority, Authority::Sidecar(_));
    let (inspector, limit) = inspector(args, authority, later.0.clone())?;
    let mut signals = Signals::catch()?;
    let (mut child, to_server, from_server): (_, Sink, Source) = match args.command.split_first() {
        None => {
            let (sink, source) = bridge::start(&args.bridge, in_pod, limit)?;
            (None, sink, source)
        }
        Some((program, arguments)) => match Child::spawn(program, arguments) {
            Ok((child, input, output)) => (Some(child), pipe_sink(input), pipe_source(output, limit)),
            Err(error) => {
                eprintln!("outrider: cannot run {program:?}: {error}");
                return Ok(if error.kind() == ErrorKind::NotFound { 127 } else { 126 });
            }
        },
    };
    let pump = Pump::new(inspector, pipe_sink(io::stdout().as_fd().try_clone_to_owned()?), to_server, later)?;
    let requests = pump.start(Side::Client, pipe_source(io::stdin().as_fd().try_clone_to_owned()?, limit))?;
    let replies = pump.start(Side::Server, from_server)?;
    tokio::select! {
        biased;
        Ok(Err(error)) = requests => Err(StdioError::Unjudged(error)),
        status = until_served(child.as_mut(), &mut signals, &pump, replies) => status,
    }
}

fn inspector(
    args: &Args,
    authority: Authority,
    later: mpsc::Sender<Delivery>,
) -> Result<(Inspector, usize), StdioError> {
    let name = args.name.clone().or_else(|| args.bridge.host()).unwrap_or_else(|| name::of_command(&args.command));
    let limit = args.max_message_bytes;
    Ok(match authority {
        Authority::Files(runtime) => {
            let guard = Guard::new(runtime, Session::stdio(&name), (LIMIT_FLAG, limit), later);
            (Inspector::Here(tokio::runtime::Handle::current(), guard), limit)
        }
        Authority::Sidecar(_) if args.command.is_empty() => (Inspector::Downstream, limit),
        Authority::Sidecar(socket) => {
            let relay = Relay::connect(&socket, &name, later).map_err(|error| StdioError::Sidecar { socket, error })?;
            let limit = relay.limit();
            (Inspector::Sidecar(relay), limit)
        }
    })
}

/// The exit status, once the server has ended and all that it said has reached the client.
async fn until_served(
    child: Option<&mut Child>,
    signals: &mut Signals,
    pump: &Arc<Pump>,
    mut replies: oneshot::Receiver<io::Result<()>>,
) -> Result<u8, StdioError> {
    let mut exited = None;
    if let Some(child) = child {
        tokio::select! {
            status = child.wait(signals) => exited = Some(status?),
            ended = &mut replies => {
                ended.unwrap_or(Ok(())).map_err(StdioError::Unjudged)?;
                return Ok(child.wait(signals).await?);
            }
        }
    }
    let mut seen = None;
    loop {
        tokio::select! {
            ended = &mut replies => {
                return ended.unwrap_or(Ok(())).map(|()| exited.unwrap_or(0)).map_err(StdioError::Unjudged);
            }
            signal = signals.next() => return Ok(exited.unwrap_or(status_of_signal(signal.as_raw()))),
            () = tokio::time::sleep(LAST_WORDS), if exited.is_some() => {
                let before = std::mem::replace(&mut seen, pump.delivered());
                if seen.is_some() && seen == before {
                    return Ok(exited.unwrap_or(0));
                }
            }
        }
    }
}
