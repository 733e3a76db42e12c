//! A log's files: appending, rotation, checkpoints, and picking the chain up again after a crash.
//!
//! `NAME.jsonl` is current, `NAME.jsonl.1` the newest rotated file; `NAME.checkpoints` and `NAME.key` lie beside them.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::chain::{Head, Link};
use crate::checkpoint::Checkpoint;
use crate::signing::{Signer, random_seed};

/// Past this size the checkpoint file starts again; the newest checkpoint vouches for all before it.
const CHECKPOINT_FILE_LIMIT: u64 = 256 << 10;
/// How much of a file's end is read at first to find its last record.
const TAIL: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("another process is writing the audit log {}; give each its own --state-dir", .0.display())]
    InUse(PathBuf),
    #[error("{} is not an audit signing key; move it away to start a new chain", .0.display())]
    Key(PathBuf),
    #[error("cannot open the audit log: {}: {error}", path.display())]
    Io { path: PathBuf, error: io::Error },
}

/// When to rotate, and how many rotated files to keep.
#[derive(Clone, Copy, Debug)]
pub struct Rotation {
    pub max_bytes: u64,
    pub keep: u32,
}

pub(crate) struct Store {
    path: PathBuf,
    /// Absent after a failure, so that the next attempt opens whatever is at the path by then.
    file: Option<File>,
    size: u64,
    rotation: Rotation,
    pub signer: Signer,
    /// The last record on disk.
    pub head: Head,
    /// The last record that would survive a power cut. A checkpoint beyond it would make one look like tampering.
    pub synced: Head,
    /// Rotated since the last sync.
    unsynced: Vec<File>,
    first: u64,
    lock: File,
}

impl Drop for Store {
    /// Closing would not do: a child process that is just being started holds a copy of the descriptor.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

impl Store {
    pub fn open(path: &Path, rotation: Rotation) -> Result<Self, OpenError> {
        let (lock, signer) = lock_key(&path.with_extension("key"))?;
        let failed = |error| OpenError::Io { path: path.to_owned(), error };
        let (file, size) = open_whole_lines(path).map_err(failed)?;
        let signed = fs::read_to_string(checkpoints_of(path))
            .unwrap_or_default()
            .lines()
            .rev()
            .filter_map(|line| serde_json::from_str::<Checkpoint>(line).ok())
            .find(|checkpoint| checkpoint.chain == signer.chain && checkpoint.is_authentic());
        let written = [path.to_owned(), rotated(path, 1)].iter().find_map(|path| last_head(path, &signer.chain));
        // Going on from a checkpoint that is ahead of the file keeps a cut tail evident after a restart.
        let heads = [written, signed.as_ref().and_then(Checkpoint::head)];
        let head = heads.into_iter().flatten().max_by_key(|head| head.seq).unwrap_or(Head::EMPTY);
        let first = signed.map_or(1, |checkpoint| checkpoint.first);
        let _ = file.sync_data();
        Ok(Self {
            path: path.to_owned(),
            file: Some(file),
            size,
            rotation,
            signer,
            head,
            synced: head,
            unsynced: Vec::new(),
            first,
            lock,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Appends whole lines that end at `head`: all of them, or none.
    pub fn append(&mut self, lines: &[u8], head: Head) -> io::Result<()> {
        self.follow_path()?;
        if self.size > 0 && self.size + lines.len() as u64 > self.rotation.max_bytes {
            self.rotate()?;
        }
        let mut file = match self.file.take() {
            Some(file) => file,
            None => {
                let (file, size) = open_whole_lines(&self.path)?;
                self.size = size;
                file
            }
        };
        if let Err(error) = file.write_all(lines) {
            let _ = file.set_len(self.size);
            return Err(error);
        }
        self.file = Some(file);
        self.size += lines.len() as u64;
        self.head = head;
        Ok(())
    }

    /// Puts a deleted file back from its open descriptor. After one that was moved away, a new one begins.
    fn follow_path(&mut self) -> io::Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        let open = file.metadata()?;
        if fs::metadata(&self.path).is_ok_and(|named| (named.dev(), named.ino()) == (open.dev(), open.ino())) {
            return Ok(());
        }
        let (mut fresh, size) = open_whole_lines(&self.path)?;
        self.size = size;
        if open.nlink() == 0 && size == 0 {
            file.rewind()?;
            self.size = io::copy(file, &mut fresh).inspect_err(|_| drop(fresh.set_len(0)))?;
            tracing::warn!(path = %self.path.display(), "the audit log was deleted, and has been put back");
        } else {
            tracing::warn!(path = %self.path.display(), "the audit log was moved or replaced; the chain goes on here");
        }
        self.file = Some(fresh);
        Ok(())
    }

    /// The work of syncing what has been written, which gives the new value for `synced`. It can take seconds.
    pub fn syncer(&mut self) -> impl FnOnce() -> Head + use<> {
        let (mut files, head) = (std::mem::take(&mut self.unsynced), self.head);
        files.extend(self.file.as_ref().and_then(|file| file.try_clone().ok()));
        move || {
            files.iter().for_each(|file| drop(file.sync_data()));
            head
        }
    }

    pub fn sign(&self) -> Checkpoint {
        Checkpoint::new(&self.signer, self.first, self.synced)
    }

    pub fn keep(&self, checkpoint: &Checkpoint) -> io::Result<()> {
        let path = checkpoints_of(&self.path);
        let mut line = serde_json::to_vec(checkpoint)?;
        line.push(b'\n');
        let (mut file, size) = open_whole_lines(&path)?;
        if size < CHECKPOINT_FILE_LIMIT {
            return file.write_all(&line);
        }
        let mut fresh = NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        fresh.as_file().set_permissions(file.metadata()?.permissions())?;
        fresh.write_all(&line)?;
        fresh.persist(path)?;
        Ok(())
    }

    fn rotate(&mut self) -> io::Result<()> {
        let keep = self.rotation.keep.max(1);
        let mut files = rotated_set(&self.path);
        let expired = files.len().saturating_sub(keep as usize);
        // What is about to be deleted is signed away first, so no crash leaves a head that looks cut off.
        if expired > 0 {
            self.first = first_seq(&files[expired], &self.signer.chain).unwrap_or(self.first);
        }
        self.keep(&self.sign())?;
        for old in files.drain(..expired) {
            fs::remove_file(old)?;
        }
        self.unsynced.extend(self.file.take());
        self.unsynced.drain(..self.unsynced.len().saturating_sub(keep as usize));
        self.size = 0;
        for (index, file) in files.iter().enumerate() {
            fs::rename(file, rotated(&self.path, files.len() - index))?;
        }
        Ok(())
    }
}

/// The rotated files of `path`, oldest first, then `path` itself.
pub fn rotated_set(path: &Path) -> Vec<PathBuf> {
    let prefix = format!("{}.", path.file_name().unwrap_or_default().to_string_lossy());
    let mut numbers: Vec<usize> = siblings(path)
        .filter_map(|sibling| sibling.file_name()?.to_str()?.strip_prefix(&prefix)?.parse().ok())
        .collect();
    numbers.sort_unstable();
    numbers.into_iter().rev().map(|number| rotated(path, number)).chain([path.to_owned()]).collect()
}

/// Where the checkpoints of the log at `path` are kept.
pub fn checkpoints_of(path: &Path) -> PathBuf {
    path.with_extension("checkpoints")
}

pub(crate) fn siblings(path: &Path) -> impl Iterator<Item = PathBuf> {
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn rotated(path: &Path, number: usize) -> PathBuf {
    path.with_added_extension(number.to_string())
}

/// The key file doubles as the lock that keeps a chain to one writer.
fn lock_key(path: &Path) -> Result<(File, Signer), OpenError> {
    let failed = |error| OpenError::Io { path: path.to_owned(), error };
    let mut file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path).map_err(failed)?;
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => OpenError::InUse(path.with_extension("jsonl")),
        TryLockError::Error(error) => failed(error),
    })?;
    let mut seed = Vec::new();
    file.read_to_end(&mut seed).map_err(failed)?;
    if seed.is_empty() {
        seed.extend(random_seed().map_err(failed)?);
        file.write_all(&seed).and_then(|()| file.sync_data()).map_err(failed)?;
    }
    Ok((file, Signer::from_seed(&seed).ok_or_else(|| OpenError::Key(path.to_owned()))?))
}

/// Opens for appending, less a last line that a crash left unfinished.
fn open_whole_lines(path: &Path) -> io::Result<(File, u64)> {
    let file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
    let mut size = file.metadata()?.len();
    let mut last = [b'\n'];
    if size > 0 {
        file.read_exact_at(&mut last, size - 1)?;
    }
    if last != [b'\n'] {
        let tail = tail(&file)?;
        size -= (tail.len() - memchr::memrchr(b'\n', &tail).map_or(0, |end| end + 1)) as u64;
        file.set_len(size)?;
    }
    Ok((file, size))
}

/// The end of a file, with at least its last whole line, however long that is.
fn tail(file: &File) -> io::Result<Vec<u8>> {
    let size = file.metadata()?.len();
    let mut length = size.min(TAIL);
    loop {
        let mut tail = vec![0; length as usize];
        file.read_exact_at(&mut tail, size - length)?;
        if length == size || memchr::memchr_iter(b'\n', &tail).nth(1).is_some() {
            return Ok(tail);
        }
        length = size.min(2 * length);
    }
}

fn last_head(path: &Path, chain: &str) -> Option<Head> {
    let tail = tail(&File::open(path).ok()?).ok()?;
    tail.rsplit(|&byte| byte == b'\n').filter_map(Link::parse).find(|link| link.chain == chain).map(|link| link.head)
}

pub(crate) fn first_seq(path: &Path, chain: &str) -> Option<u64> {
    let mut lines = BufReader::new(File::open(path).ok()?).split(b'\n').map_while(Result::ok);
    lines.find_map(|line| Link::parse(&line).filter(|link| link.chain == chain).map(|link| link.head.seq))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_log_opens_again_though_a_copy_of_its_descriptor_lives_on() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Store::open(&folder.path().join("audit.jsonl"), Rotation { max_bytes: 1 << 20, keep: 1 });
        let store = open().unwrap();
        let _inherited = store.lock.try_clone().unwrap();
        assert!(matches!(open(), Err(OpenError::InUse(_))));
        drop(store);
        assert!(open().is_ok());
    }
}
