//! Lets the pod's containers run `outrider` with no copy of it. They get a small launcher, and the launcher gets a
//! descriptor of the sidecar's own file.
//!
//! The descriptor keeps the read-only mount that it was opened through, so not even a root agent can change the file.

use std::fs::{self, File, Permissions};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use outrider_control::pod::path;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tokio::net::{UnixListener, UnixStream};

/// Serves for as long as the process runs.
pub fn share(shared_dir: &Path) -> io::Result<()> {
    let copy = shared_dir.join(path::file_name(path::PROGRAM));
    // One that an earlier start left stays: the agent's container has that very file mounted.
    if !copy.exists() {
        let launcher = File::open(std::env::current_exe()?.with_file_name("outrider-launcher"))?;
        crate::tls::write_atomically(&copy, launcher, 0o755).map_err(io::Error::other)?;
    }
    let program = File::open("/proc/self/exe")?;
    let listener = bind_for_all(&shared_dir.join(path::file_name(path::PROGRAM_SOCKET)))?;
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((launcher, _)) => drop(send(&program, &launcher)),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    });
    Ok(())
}

/// A socket that any user may dial. It is renamed into place, since a client takes a missing one for having no sidecar.
pub fn bind_for_all(socket: &Path) -> io::Result<UnixListener> {
    let fresh = socket.with_extension("new");
    let _ = fs::remove_file(&fresh);
    let listener = UnixListener::bind(&fresh)?;
    fs::set_permissions(&fresh, Permissions::from_mode(0o666))?;
    fs::rename(fresh, socket)?;
    Ok(listener)
}

/// Nothing is read, and one byte always fits in a new socket, so no client can hold up the next.
fn send(program: &File, launcher: &UnixStream) -> rustix::io::Result<usize> {
    let descriptors = [program.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(launcher, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)
}
