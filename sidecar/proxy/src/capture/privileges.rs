//! Giving up root once the rules are in. The one thing kept is the right to mark a socket.

use rustix::io::Errno;
use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use socket2::{Domain, Socket, Type};

#[derive(Debug, thiserror::Error)]
pub enum PrivilegeError {
    #[error("cannot switch to user {0}: {1}; the container needs the capabilities SETUID and SETGID")]
    User(u32, Errno),
    #[error("cannot keep the right to mark sockets: {0}; the container needs the capability NET_RAW")]
    Capability(Errno),
}

/// Credentials belong to a thread and are inherited, so this must run before any other thread starts.
pub fn drop_to(user: u32, mark: u32) -> Result<(), PrivilegeError> {
    if rustix::process::geteuid().is_root() {
        switch_user(user).map_err(|errno| PrivilegeError::User(user, errno))?;
    }
    let keep = |effective, permitted| {
        thread::set_capabilities(None, CapabilitySets { effective, permitted, inheritable: CapabilitySet::empty() })
            .map_err(PrivilegeError::Capability)
    };
    keep(CapabilitySet::NET_RAW, CapabilitySet::NET_RAW | CapabilitySet::NET_ADMIN)?;
    if Socket::new(Domain::IPV4, Type::DGRAM, None).and_then(|socket| socket.set_mark(mark)).is_ok() {
        keep(CapabilitySet::NET_RAW, CapabilitySet::NET_RAW)?;
    } else {
        tracing::warn!("keeping NET_ADMIN: kernels before 5.17 need it to mark a socket");
        keep(CapabilitySet::NET_ADMIN, CapabilitySet::NET_ADMIN)?;
    }
    thread::set_no_new_privs(true).map_err(PrivilegeError::Capability)
}

fn switch_user(user: u32) -> Result<(), Errno> {
    let (uid, gid) = (Uid::from_raw(user), Gid::from_raw(user));
    // A pod's fsGroup is a supplementary group, and may be what makes a mounted Secret readable.
    let groups: Vec<Gid> = rustix::process::getgroups()?.into_iter().filter(|group| !group.is_root()).collect();
    thread::set_keep_capabilities(true)?;
    thread::set_thread_groups(&groups)?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;

    // When every container of a pod says `runAsUser: 0`, the kubelet writes the projected token for root alone, and
    // rewrites it on rotation. Files are therefore still opened as their owner, with no capability behind that.
    let sets = thread::capabilities(None)?;
    thread::set_capabilities(None, CapabilitySets { effective: sets.permitted, ..sets })?;
    // SAFETY: the call takes a number and touches no memory.
    unsafe { libc::setfsuid(0) };
    Ok(())
}
