//! Reads the files that a patch changes, from `apply_patch`'s format and from unified diffs.
//!
//! A line counts as a header wherever the most lenient tool would take it for one. The text is read once.

use crate::{File, Operations, Role};

const OPENING: &str = "*** Begin Patch";
const NOTHING: &str = "/dev/null";

/// Whether the text starts as `apply_patch` wants.
pub fn is_patch(text: &[u8]) -> bool {
    text.trim_ascii_start().starts_with(OPENING.as_bytes())
}

/// The files that a patch of either format names. Each comes once for a header, and they are at most `most` and one.
pub fn files(patch: &str, most: usize) -> Vec<File> {
    let mut files: Vec<File> = Vec::new();
    let has_envelope = patch.contains(OPENING);
    let mut lines = patch.lines().map(str::trim).peekable();
    while let Some(line) = lines.next().filter(|_| files.len() <= most) {
        if let Some((verb, path)) = line.strip_prefix("*** ").and_then(|rest| rest.split_once(':')) {
            let path = path.trim();
            match verb {
                "Add File" | "Update File" => files.push(File::new(path, Operations::WRITE)),
                "Delete File" => files.push(File::new(path, Operations::DELETE)),
                "Move to" => {
                    let source = files.pop();
                    files.extend(source.map(|source| moved(source.path)));
                    files.push(destination(path.into()));
                }
                _ => {}
            }
        }
        // Inside an envelope, a diff's headers are text, as in a patch that adds a `.diff` file.
        if !has_envelope || files.is_empty() {
            diff_header(line, lines.peek().copied().unwrap_or_default(), &mut files);
        }
    }
    files.dedup();
    files
}

fn moved(path: String) -> File {
    File { role: Role::Source, ..File::new(path, Operations::READ | Operations::WRITE) }
}

fn destination(path: String) -> File {
    File { role: Role::Destination, ..File::new(path, Operations::WRITE) }
}

fn diff_header(line: &str, next: &str, files: &mut Vec<File>) {
    let after = |starts: &[&str]| starts.iter().find_map(|start| line.strip_prefix(start));
    // A context diff has the same pair under other marks.
    let pair = [("--- ", "+++ "), ("*** ", "--- ")].into_iter().find_map(|(old, new)| {
        Some((line.strip_prefix(old).filter(|old| !old.ends_with("***"))?, next.strip_prefix(new)?))
    });
    if let Some((old, new)) = pair {
        let (old, new) = (name(old), name(new));
        let operations = if new == NOTHING { Operations::DELETE } else { Operations::WRITE };
        files.extend([old, new].into_iter().filter(|path| path != NOTHING).map(|path| File::new(path, operations)));
    } else if let Some(names) = after(&["diff --git "]) {
        // Only this line names a file whose change is binary, empty or one of mode.
        let operations = if next.starts_with("deleted file") { Operations::DELETE } else { Operations::WRITE };
        let second = [" b/", " \"", " "].iter().find_map(|start| names.rfind(start)).map_or(0, |at| at + 1);
        files.push(File::new(name(&names[second..]), operations));
    } else if let Some(path) = after(&["rename from ", "rename old "]) {
        files.push(moved(unquote(path)));
    } else if let Some(path) = after(&["copy from "]) {
        files.push(File { role: Role::Source, ..File::new(unquote(path), Operations::READ) });
    } else if let Some(path) = after(&["rename to ", "rename new ", "copy to "]) {
        files.push(destination(unquote(path)));
    } else if let Some(path) = after(&["Index: ", "+++ "]) {
        let path = name(path);
        // `patch` ends a name at a space, unless a tab follows.
        let short = path.split(' ').next().filter(|short| *short != NOTHING);
        files.extend(short.map(|short| File { is_guess: true, ..File::new(short, Operations::WRITE) }));
        files.dedup_by(|guess, known| guess.is_guess && guess.path == known.path);
    }
}

/// The path in a header, less its time and git's `a/` or `b/`.
fn name(header: &str) -> String {
    let path = unquote(header.split('\t').next().unwrap_or(header).trim());
    path.strip_prefix("a/").or_else(|| path.strip_prefix("b/")).unwrap_or(&path).to_owned()
}

/// git quotes unusual names as C does.
fn unquote(path: &str) -> String {
    let inside = path.strip_prefix('"').and_then(|rest| rest.rsplit_once('"'));
    inside.map_or_else(|| path.to_owned(), |(inside, _)| crate::shell::word::unescape_c(inside))
}
