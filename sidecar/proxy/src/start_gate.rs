//! Holds back the pod's own containers until the sidecar is ready.
//!
//! A startup probe would do that too, but its verdict takes one more of the kubelet's one-second rounds, and each early
//! try leaves an `Unhealthy` Event. A `postStart` hook costs no round. It cannot be what guards, though: a kubelet that
//! restarts forgets it, and while it runs the pod can be neither read nor deleted. So the hook only saves time, and
//! [`path::START_GATE`] guards.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use outrider_control::pod::{admin, path, port};

const HOOK_TIMEOUT: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(15);

fn gate(shared_dir: &Path) -> PathBuf {
    shared_dir.join(path::file_name(path::START_GATE))
}

/// Comes first at each start, since the volume outlives a reboot of the node and the packet rules do not.
pub fn close(shared_dir: &Path) -> io::Result<()> {
    fs::create_dir_all(shared_dir)?;
    replace(&gate(shared_dir), |fresh| std::os::unix::fs::symlink("/", fresh))
}

pub fn open(shared_dir: &Path) -> io::Result<()> {
    replace(&gate(shared_dir), |fresh| fs::write(fresh, ""))
}

/// The path never goes missing: the kubelet would make a folder there, and start the container.
fn replace(gate: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let fresh = gate.with_extension("new");
    let _ = fs::remove_file(&fresh);
    create(&fresh)?;
    fs::rename(fresh, gate)
}

/// The hook. A sidecar that listens has closed the gate, so it may take as long as it needs. One that does not listen
/// may not have, and an error here makes the kubelet restart it.
pub fn await_sidecar() -> io::Result<()> {
    let deadline = Instant::now() + HOOK_TIMEOUT;
    loop {
        let answer = TcpStream::connect((Ipv4Addr::LOCALHOST, port::ADMIN)).map(is_ready);
        if matches!(answer, Ok(Ok(true))) || Instant::now() > deadline {
            return answer.map(drop);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn is_ready(mut stream: TcpStream) -> io::Result<bool> {
    stream.set_read_timeout(Some(Duration::from_secs(2)))?;
    stream.write_all(format!("GET {} HTTP/1.0\r\n\r\n", admin::READY).as_bytes())?;
    let mut status = [0; b"HTTP/1.0 200".len()];
    stream.read_exact(&mut status)?;
    Ok(status.ends_with(b" 200"))
}
