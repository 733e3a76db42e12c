//! Spells a restored value for the string of a script that it goes into.

use outrider_actions::script::Literal;

use crate::json::escape_into;

/// None if the literal can't hold the text.
pub fn spell(literal: &Literal, text: &[u8]) -> Option<Vec<u8>> {
    let ends_it = |at: usize| text[at] == literal.quote || (literal.quote == b'`' && text[at..].starts_with(b"${"));
    if literal.is_raw {
        return (!(0..text.len()).any(ends_it)).then(|| text.into());
    }
    let (mut escaped, mut from) = (Vec::new(), 0);
    for at in (0..text.len()).filter(|&at| literal.quote != b'"' && ends_it(at)) {
        escape_into(&text[from..at], &mut escaped);
        escaped.push(b'\\');
        from = at;
    }
    escape_into(&text[from..], &mut escaped);
    Some(escaped)
}
