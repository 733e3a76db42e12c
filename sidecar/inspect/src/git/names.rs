//! What the trees of a pack call its objects. git sends trees before the files in them.

use foldhash::HashMap;

/// Objects beyond these have no name.
const MAX_BYTES: usize = 2 << 20;
const BYTES_EACH: usize = 64;
const MAX_DEPTH: usize = 32;

/// The start of an object's id, which is enough to tell those of one pack apart.
pub type Id = u64;

pub fn id(digest: &[u8]) -> Id {
    digest.first_chunk().map_or(0, |start| Id::from_be_bytes(*start))
}

#[derive(Default)]
pub struct Names {
    /// Each object's name, and the first tree that has it.
    entries: HashMap<Id, (Box<[u8]>, Id)>,
    pub bytes: usize,
}

impl Names {
    /// Gives the names in the tree, one to a line.
    pub fn add_tree(&mut self, tree: Id, mut entries: &[u8], id_bytes: usize) -> Vec<u8> {
        let mut names = Vec::new();
        while let Some(end) = memchr::memchr(0, entries)
            && let Some((digest, rest)) = entries[end + 1..].split_at_checked(id_bytes)
        {
            let name = entries[..end].splitn(2, |&byte| byte == b' ').last().unwrap_or_default();
            names.extend([name, b"\n"].concat());
            entries = rest;
            if self.bytes > MAX_BYTES {
                continue;
            }
            self.entries.entry(id(digest)).or_insert_with(|| {
                self.bytes += BYTES_EACH + name.len();
                (name.into(), tree)
            });
        }
        names.extend(entries);
        names
    }

    pub fn path(&self, object: Id) -> Option<String> {
        let up = std::iter::successors(self.entries.get(&object), |(_, tree)| self.entries.get(tree));
        let mut names: Vec<_> = up.take(MAX_DEPTH).map(|(name, _)| String::from_utf8_lossy(name)).collect();
        names.reverse();
        (!names.is_empty()).then(|| names.join("/"))
    }
}
