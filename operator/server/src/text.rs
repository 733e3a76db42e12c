//! Makes text that came from a pod fit for names, statuses and messages.

use aws_lc_rs::digest;
use data_encoding::HEXLOWER;

/// The longest start of `text` that has at most `bytes` bytes.
pub fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// `text` on one line, with nothing that a terminal would obey or that would reorder it.
pub fn one_line(text: &str, bytes: usize) -> String {
    let hidden = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    clip(text, bytes).chars().map(|c| if hidden(c) { ' ' } else { c }).collect()
}

/// A readable start for an object's name.
pub fn slug(text: &str) -> String {
    let words = clip(text, 40).split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let slug = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    if slug.is_empty() { "tool".to_owned() } else { slug }
}

/// A hash that no other list of texts shares.
pub fn fingerprint(parts: &[&str]) -> String {
    HEXLOWER.encode(digest::digest(&digest::SHA256, serde_json::json!(parts).to_string().as_bytes()).as_ref())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_tool_name_gives_a_valid_start_for_an_object_name() {
        assert_eq!(slug("mcp__Files__write_file"), "mcp-files-write-file");
        assert_eq!(slug("../读取\n"), "tool");
    }

    #[test]
    fn a_line_holds_no_escape_sequence_and_is_cut_between_characters() {
        assert_eq!(one_line("a\x1b[2J\r\nb\u{202e}éé", 14), "a [2J  b é");
    }
}
