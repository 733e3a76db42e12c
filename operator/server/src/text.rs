//! Makes text that came from a pod fit for names, statuses and messages.

use aws_lc_rs::digest;
use data_encoding::HEXLOWER;

/// The longest start of `text` that has at most `bytes` bytes.
pub fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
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
}
