//! Asks the kernel whether a Secret's file has changed. It queues the event as part of the change itself, so asking
//! before each judgement leaves no time in which the agent has a value that the sidecar lacks.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;
use tokio::net::unix::pipe::Receiver;

use super::SecretFolders;

/// For file systems that give no events, such as those of a network.
const POLL: Duration = Duration::from_millis(500);

pub(crate) struct FolderEvents {
    /// None with no folder, or if the kernel has no queue to spare. It reads like a pipe.
    queue: Option<Receiver>,
    /// Some place is not watched, so each judgement has to look at the files.
    incomplete: AtomicBool,
}

impl FolderEvents {
    pub fn new(folders: &SecretFolders) -> Self {
        let mut events = Self { queue: None, incomplete: false.into() };
        if folders.root.as_ref().is_some_and(|root| root.exists()) {
            let queue = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).map_err(io::Error::from);
            match queue.and_then(Receiver::from_owned_fd_unchecked) {
                Ok(queue) => events.queue = Some(queue),
                Err(error) => events.fall_back(&error),
            }
            events.watch(folders);
        }
        events
    }

    /// Call it before the files are read. Watching a place twice does nothing.
    pub fn watch(&self, folders: &SecretFolders) {
        let Some(queue) = &self.queue else { return };
        let of_entries = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let changes = of_entries | WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::MOVE_SELF;
        for place in folders.places() {
            match inotify::add_watch(queue, &place, changes) {
                Ok(_) | Err(Errno::NOENT) => {}
                Err(error) => self.fall_back(&error.into()),
            }
        }
    }

    pub fn may_be_pending(&self) -> bool {
        let has_events = |queue: &Receiver| rustix::io::ioctl_fionread(queue) != Ok(0);
        self.incomplete.load(SeqCst) || self.queue.as_ref().is_some_and(has_events)
    }

    /// Empties the queue, and says whether it held anything.
    pub fn take(&self) -> bool {
        let Some(queue) = &self.queue else { return false };
        let (mut events, mut any) = ([0_u8; 4096], false);
        while let Ok(1..) = rustix::io::read(queue, &mut events[..]) {
            any = true;
        }
        any
    }

    /// Returns when it is time to look again.
    pub async fn wait(&self) {
        let Some(queue) = &self.queue else { return tokio::time::sleep(POLL).await };
        let _ = tokio::time::timeout(POLL, queue.readable()).await;
        // The events are left for `take`; this only makes tokio wait for the next one.
        let _ = queue.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
    }

    fn fall_back(&self, error: &io::Error) {
        if !self.incomplete.swap(true, SeqCst) {
            tracing::warn!(%error, "cannot watch the Secrets, so each request checks their files; raise fs.inotify's limits");
        }
    }
}
