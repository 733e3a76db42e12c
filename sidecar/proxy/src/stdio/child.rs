//! The wrapped server's process. It gets our signals, and its exit status becomes ours.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::task::Poll;

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;
use tokio::signal::unix::{self, SignalKind};

const FORWARDED: [Signal; 6] = [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2];

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let caught = FORWARDED.map(|signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?)));
        caught.into_iter().collect::<io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        std::future::poll_fn(|context| {
            let mut caught = self.0.iter_mut();
            let arrived = caught.find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal));
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// As a shell reports a death by signal.
pub fn status_of_signal(signal: i32) -> u8 {
    128u8.wrapping_add(signal as u8)
}

/// Killed when dropped.
pub struct Child(tokio::process::Child);

impl Child {
    /// With the pipes to its input and from its output. Its stderr and environment are ours.
    pub fn spawn(program: &OsString, arguments: &[OsString]) -> io::Result<(Self, OwnedFd, OwnedFd)> {
        let ((its_input, input), (output, its_output)) = (io::pipe()?, io::pipe()?);
        let mut command = Command::new(program);
        command.args(arguments).stdin(its_input).stdout(its_output).kill_on_drop(true);
        #[cfg(target_os = "linux")]
        // SAFETY: the closure makes one system call and allocates nothing, as code between fork and exec must.
        unsafe {
            // SIGKILL cannot be forwarded, and it is how clients end a server that does not stop.
            command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?));
        }
        Ok((Self(command.spawn()?), input.into(), output.into()))
    }

    /// Forwards signals until the process ends.
    pub async fn wait(&mut self, signals: &mut Signals) -> io::Result<u8> {
        loop {
            let process = self.0.id().and_then(|id| Pid::from_raw(id as i32));
            tokio::select! {
                status = self.0.wait() => {
                    let status = status?;
                    return Ok(status.signal().map_or(status.code().unwrap_or(1) as u8, status_of_signal));
                }
                signal = signals.next() => {
                    let _ = process.map(|process| kill_process(process, signal));
                }
            }
        }
    }
}
