//! The node agent: captures the pods of one node whose sidecars have no capability.
//!
//! It finds a waiting sidecar by the socket in its private volume, and admission lets only a guarded pod have a volume
//! of that name. It enters no namespace and holds no token: all that it changes, it changes through sockets that the
//! sidecar passes.

mod call;
mod sandbox;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use outrider_control::node;
use outrider_control::pod::volume;
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat2};
pub use sandbox::confine;

/// The folder is polled, since any root container can use up root's inotify instances.
pub const POLL: Duration = Duration::from_millis(200);
/// The least time between two calls to one pod, which bounds the work that a pod can cause.
const PAUSE: Duration = Duration::from_secs(1);

pub struct NodeAgent {
    pods_dir: PathBuf,
    pods: OwnedFd,
    node_address: IpAddr,
    /// One thread for each pod that is being served, by UID. A pod can block even the `close` of a socket that it
    /// passed, and so must have only its own thread to block.
    calls: HashMap<OsString, JoinHandle<()>>,
}

impl NodeAgent {
    pub fn new(pods_dir: &Path, node_address: IpAddr) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let pods = openat2(CWD, pods_dir, flags, Mode::empty(), ResolveFlags::empty())?;
        Ok(Self { pods_dir: pods_dir.to_owned(), pods, node_address, calls: HashMap::new() })
    }

    /// Starts a call to each sidecar that waits.
    pub fn poll(&mut self) -> io::Result<()> {
        self.calls.retain(|_, call| !call.is_finished());
        for entry in std::fs::read_dir(&self.pods_dir)? {
            let uid = entry?.file_name();
            if self.calls.contains_key(&uid) {
                continue;
            }
            let Some(socket) = self.socket_of(Path::new(&uid)) else { continue };
            let (pod, node_address) = (uid.display().to_string(), self.node_address);
            let call = thread::Builder::new().stack_size(256 << 10).spawn(move || {
                match call::serve(&socket, node_address) {
                    Ok(()) => tracing::info!(pod, "captured"),
                    // A sidecar that was killed while it waited leaves its socket behind.
                    Err(call::CallError::Call(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {}
                    Err(error) => tracing::warn!(pod, %error, "not captured"),
                }
                thread::sleep(PAUSE);
            });
            match call {
                Ok(call) => drop(self.calls.insert(uid, call)),
                Err(error) => tracing::warn!(%error, "cannot start a thread; trying again"),
            }
        }
        Ok(())
    }

    /// Follows no link, which could lead to another pod's socket or to one of the node's.
    fn socket_of(&self, pod: &Path) -> Option<OwnedFd> {
        let path = pod.join("volumes/kubernetes.io~empty-dir").join(volume::STATE).join(node::SOCKET);
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        let file = openat2(&self.pods, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve).ok()?;
        (FileType::from_raw_mode(fstat(&file).ok()?.st_mode) == FileType::Socket).then_some(file)
    }
}
