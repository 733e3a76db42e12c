//! `builtin://replace-text`: replaces phrases, such as a project's code name, wherever they stand as whole words.

use outrider_guard::{Edit, Guard, Message, Verdict};
use serde::Deserialize;

const SCHEMA: &str = r#"{
  "type": "object",
  "additionalProperties": false,
  "required": ["replace"],
  "properties": {
    "replace": {
      "type": "array",
      "minItems": 1,
      "items": {
        "type": "object",
        "additionalProperties": false,
        "required": ["find", "with"],
        "properties": {"find": {"type": "string", "minLength": 1}, "with": {"type": "string"}}
      }
    }
  }
}"#;

#[derive(Deserialize)]
struct ReplaceText {
    replace: Vec<Rule>,
}

#[derive(Deserialize)]
struct Rule {
    find: String,
    with: String,
}

impl Guard for ReplaceText {
    fn inspect(&self, message: &Message) -> Verdict {
        let mut edits = Vec::new();
        for (index, text) in message.texts.iter().enumerate() {
            // Lower-casing ASCII alone keeps every offset.
            let lower = text.to_ascii_lowercase();
            let mut found = Vec::new();
            for rule in &self.replace {
                let phrase = rule.find.to_ascii_lowercase();
                let spans = lower.match_indices(&phrase).map(|(start, _)| start..start + phrase.len());
                let whole = spans.filter(|span| is_boundary(&lower, span.start) && is_boundary(&lower, span.end));
                found.extend(whole.map(|span| (span, &rule.with)));
            }
            found.sort_by_key(|(span, _)| (span.start, usize::MAX - span.end));
            let mut done = 0;
            for (span, with) in found {
                if span.start >= done {
                    done = span.end;
                    edits.push(Edit::new(index, span, with));
                }
            }
        }
        Verdict::edits(edits)
    }
}

fn is_boundary(text: &str, at: usize) -> bool {
    let in_word = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_alphanumeric);
    !(at > 0 && in_word(at - 1) && in_word(at))
}

outrider_guard::export!(ReplaceText, schema = SCHEMA);

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(texts: &[&str]) -> Verdict {
        let rule = |find: &str, with: &str| Rule { find: find.into(), with: with.into() };
        let guard = ReplaceText { replace: vec![rule("Falcon", "[bird]"), rule("Project Falcon", "[project]")] };
        guard.inspect(&Message::request(texts.iter().copied()))
    }

    #[test]
    fn whole_words_are_replaced_in_any_case() {
        assert_eq!(judge(&["falconry", "é FALCON!"]), Verdict::Edit(vec![Edit::new(1, 3..9, "[bird]")]));
    }

    #[test]
    fn of_overlapping_phrases_the_first_and_longest_wins() {
        assert_eq!(judge(&["Project Falcon"]), Verdict::Edit(vec![Edit::new(0, 0..14, "[project]")]));
    }

    #[test]
    fn text_with_no_phrase_is_allowed() {
        assert_eq!(judge(&["Hello", ""]), Verdict::Allow);
    }
}
