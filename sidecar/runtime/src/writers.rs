//! Knows which files are being written: changed, and not yet closed. No stamp shows that a writer has only paused.

use std::collections::HashSet;
use std::ffi::OsString;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

pub(crate) struct Writers {
    /// None where the user's instances are used up. Then only the stamps count.
    events: Option<OwnedFd>,
    /// By the watch on its folder, and its name.
    unclosed: HashSet<(i32, OsString)>,
}

impl Writers {
    pub fn new() -> Self {
        Self { events: inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok(), unclosed: HashSet::new() }
    }

    /// Only writes after the first call for a folder are seen.
    pub fn has_one<'a>(&mut self, paths: impl Iterator<Item = &'a Path>) -> bool {
        let Some(events) = &self.events else { return false };
        let wanted = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO | WatchFlags::DELETE;
        let watch = |path: &Path| {
            let path = path.canonicalize().ok()?;
            Some((inotify::add_watch(events, path.parent()?, wanted).ok()?, path.file_name()?.to_owned()))
        };
        let watched: HashSet<_> = paths.filter_map(watch).collect();
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(events, &mut buffer);
        while let Ok(event) = reader.next() {
            match event.file_name().map(|name| (event.wd(), std::ffi::OsStr::from_bytes(name.to_bytes()).to_owned())) {
                Some(file) if event.events().contains(ReadFlags::MODIFY) => drop(self.unclosed.insert(file)),
                Some(file) => drop(self.unclosed.remove(&file)),
                // A close may be among the events that were lost.
                None => self.unclosed.clear(),
            }
        }
        self.unclosed.retain(|file| watched.contains(file));
        !self.unclosed.is_empty()
    }
}
