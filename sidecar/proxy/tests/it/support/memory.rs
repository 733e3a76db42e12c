//! A process's peak memory, without the pages of its program.
//!
//! The kernel's high-water mark includes those pages, and it may take them back at any time. So their number is sampled.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use super::process_status;

const FIELDS: [&str; 3] = ["VmHWM", "RssFile", "RssAnon"];

pub struct PeakMemory(Arc<Samples>);

struct Samples {
    process: u32,
    /// The greatest value of each field.
    most: Mutex<[usize; 3]>,
}

impl PeakMemory {
    pub fn watch(process: u32) -> Self {
        let samples = Arc::new(Samples { process, most: Mutex::default() });
        let watched = Arc::downgrade(&samples);
        thread::spawn(move || {
            while watched.upgrade().and_then(|samples| samples.take()).is_some() {
                thread::sleep(Duration::from_millis(50));
            }
        });
        Self(samples)
    }

    pub fn kibibytes(&self) -> usize {
        let [resident, file, anonymous] = self.0.take().expect("the process has ended");
        anonymous.max(resident.saturating_sub(file))
    }
}

impl Samples {
    fn take(&self) -> Option<[usize; 3]> {
        let mut most = self.most.lock().unwrap();
        for (most, field) in most.iter_mut().zip(FIELDS) {
            *most = process_status(self.process, field)?.trim_end_matches(" kB").parse::<usize>().ok()?.max(*most);
        }
        Some(*most)
    }
}
