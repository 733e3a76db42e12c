//! Where a log goes, and who is told of it.

use std::path::PathBuf;
use std::time::Duration;

use crate::checkpoint::Checkpoint;
use crate::console::Stream;
use crate::store::Rotation;

/// Is told of what the log writes, on the log's thread; must not block.
pub trait Observer: Send {
    /// A line whose verdict is not Allow, without its newline. One that only closes an exchange is left out.
    fn finding(&self, line: &[u8]);
    fn checkpoint(&self, checkpoint: &Checkpoint);
}

pub struct Config {
    /// The current file, such as `DIR/audit.jsonl`. With none, records are only printed.
    pub file: Option<PathBuf>,
    pub rotation: Rotation,
    pub print: Option<Stream>,
    /// Whether a stuck `print` stream counts as being unable to write. If not, that stream just misses records.
    pub print_required: bool,
    pub checkpoint_interval: Duration,
    pub observer: Option<Box<dyn Observer>>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            file: None,
            rotation: Rotation { max_bytes: 16 << 20, keep: 3 },
            print: None,
            print_required: false,
            checkpoint_interval: Duration::from_secs(5),
            observer: None,
        }
    }
}
