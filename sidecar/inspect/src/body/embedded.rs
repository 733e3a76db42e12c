//! An archive in base64 amid other text, as SOAP, XML-RPC and YAML carry one, or as someone pastes it into a prompt.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::base64::{Base64, is_digit};
use super::file::FileKind;
use super::strings::Depth;
use super::{Leaf, Visitor, archive};

/// No archive with anything in it has fewer digits.
const SHORTEST: usize = 48;
/// Each has its own limit on expansion, so further ones are only marked as unread.
const MAX_ARCHIVES: usize = 8;

#[inline(always)]
pub fn walk(leaf: Leaf<'_>, depth: Depth, visitor: &mut dyn Visitor) {
    if leaf.text.len() > SHORTEST {
        walk_long(leaf, depth, visitor);
    }
}

fn walk_long(leaf: Leaf<'_>, depth: Depth, visitor: &mut dyn Visitor) {
    /// How zip and gzip begin.
    static STARTS: LazyLock<[Finder; 2]> = LazyLock::new(|| ["UEsDB", "H4sI"].map(Finder::new));
    let text = leaf.text;
    let begins_run = |start: &usize| *start == 0 || !is_digit(&text[start - 1]);
    let starts = STARTS.iter().flat_map(|finder| finder.find_iter(text)).filter(begins_run);
    for (count, start) in starts.enumerate() {
        if !visitor.unpacks() {
            return;
        } else if count == MAX_ARCHIVES {
            return visitor.unread();
        }
        let length: usize = lines(&text[start..]).map(<[u8]>::len).sum();
        if length < SHORTEST || !visitor.has_room(depth.held + 2 * length) {
            continue;
        }
        // The last line may have been a word of the text that goes on.
        let digits: Vec<u8> =
            lines(&text[start..]).flatten().copied().take(length - usize::from(length % 4 == 1)).collect();
        if let Some(content) = Base64::of(&digits).decode().filter(|content| FileKind::of(content).is_archive()) {
            let depth = depth.nested().holding(2 * length);
            archive::walk(Leaf { text: &content, escaped: None, ..leaf }, true, depth, visitor);
        }
    }
}

/// The digits that a text begins with. They go on after each line that is as wide as the first.
fn lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut width = None;
    std::iter::from_fn(move || {
        let (line, rest) = text.split_at(text.iter().take_while(|byte| is_digit(byte)).count());
        let goes_on = *width.get_or_insert(line.len()) == line.len() && matches!(rest, [b'\r' | b'\n', ..]);
        text = if goes_on { rest.trim_ascii_start() } else { &[] };
        (!line.is_empty()).then_some(line)
    })
}
