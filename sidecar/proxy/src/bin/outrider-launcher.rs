//! What `outrider` is in an agent's container: it gets the sidecar's program as a descriptor, and becomes it.
//!
//! Each pod holds a copy of this, so it uses nothing of the `outrider` library.

use std::convert::Infallible;
use std::ffi::{CString, c_char};
use std::io::{self, ErrorKind, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use outrider_control::pod::{env, path};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

/// How long a restarting sidecar is waited for.
const TIMEOUT: Duration = Duration::from_secs(60);

fn main() -> ExitCode {
    let folder = std::env::var_os(env::SHARED_DIR).map_or(path::SHARED.into(), PathBuf::from);
    let socket = folder.join(path::file_name(path::PROGRAM_SOCKET));
    let Err(error) = await_program(&socket).and_then(|program| exec(&program));
    eprintln!("outrider: cannot run the sidecar's program from {}: {error}", socket.display());
    ExitCode::FAILURE
}

fn await_program(socket: &Path) -> io::Result<OwnedFd> {
    // A socket that is there but refuses belongs to a sidecar that is restarting.
    socket.metadata()?;
    let deadline = Instant::now() + TIMEOUT;
    loop {
        match receive(socket) {
            Err(error) if error.kind() != ErrorKind::PermissionDenied && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(200));
            }
            outcome => return outcome,
        }
    }
}

fn receive(socket: &Path) -> io::Result<OwnedFd> {
    let stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(&stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let program = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    program.ok_or_else(|| ErrorKind::ConnectionReset.into())
}

fn exec(program: &OwnedFd) -> io::Result<Infallible> {
    unsafe extern "C" {
        static environ: *const *const c_char;
    }
    let arguments = std::env::args_os().map(|word| CString::new(word.into_vec())).collect::<Result<Vec<_>, _>>()?;
    let pointers: Vec<_> = arguments.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
    // SAFETY: both lists end with a null pointer and outlive the call, and no other thread can change the environment.
    unsafe { libc::fexecve(program.as_raw_fd(), pointers.as_ptr(), environ) };
    Err(io::Error::last_os_error())
}
