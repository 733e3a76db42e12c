//! Bounds a script before it is parsed, since the parser recurses as deep as the script nests.
//!
//! Only code counts, so a patch of any length may stand in a string.

use crate::Cause;

const MAX_BYTES: usize = 4 * 1024 * 1024;
const MAX_TOKENS: usize = 4096;
/// Brackets, and what else nests: operators in one statement or argument, and keywords such as `else`.
const MAX_DEPTH: usize = 256;
const MAX_BRACKETS: usize = 24;

pub fn check(script: &str) -> Result<(), Cause> {
    if script.len() > MAX_BYTES {
        return Err(Cause::Limit);
    }
    let (mut rest, mut last) = (script.as_bytes(), b';');
    // For each open bracket: the bracket, and the depth before it.
    let (mut open, mut depth, mut keywords) = (Vec::new(), 0, 0);
    for _ in 0..MAX_TOKENS {
        rest = rest.trim_ascii_start();
        let [first, after @ ..] = rest else { return Ok(()) };
        let in_template = *first == b'`' || (*first == b'}' && open.last().is_some_and(|(it, _)| *it == b'`'));
        rest = match (first, after) {
            (b'/', [b'/', ..]) => {
                // These bytes start the other ends of a line, U+2028 and U+2029.
                let end = (0..after.len())
                    .find(|&at| matches!(after[at..], [b'\n' | b'\r', ..] | [0xe2, 0x80, 0xa8 | 0xa9, ..]));
                rest = &after[end.unwrap_or(after.len())..];
                continue;
            }
            (b'/', [b'*', comment @ ..]) => {
                rest = &comment[comment.windows(2).position(|end| end == b"*/").ok_or(Cause::Syntax)? + 2..];
                continue;
            }
            (b'/', _) if b"(,=:[&|?;>!{".contains(&last) => past_regex(after)?,
            // Only a parser could tell this division from a regular expression, or `<!--` from a comment.
            (b'/' | b'#', _) | (b'<', [b'!', ..]) | (b'-', [b'-', b'>', ..]) => return Err(Cause::Code),
            (b'"' | b'\'', _) => past_string(after, *first)?.0,
            _ if in_template => {
                if *first == b'}' {
                    depth = open.pop().map_or(0, |(_, before)| before);
                }
                let (after, has_ended) = past_string(after, b'`')?;
                depth += 1;
                open.extend((!has_ended).then_some((b'`', depth - 1)));
                after
            }
            (b'(' | b'[' | b'{', _) => {
                open.push((*first, depth));
                depth += 1;
                after
            }
            (b')' | b']' | b'}', _) => {
                depth = open.pop().ok_or(Cause::Syntax)?.1 + 1;
                after
            }
            (b',' | b';', _) => {
                depth = open.last().map_or(0, |(_, before)| before + 1);
                after
            }
            _ => {
                let length =
                    rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"_$".contains(byte)).count();
                keywords += usize::from(matches!(&rest[..length], b"else" | b"do"));
                depth += usize::from(
                    length == 0
                        || matches!(
                            &rest[..length],
                            b"await"
                                | b"new"
                                | b"typeof"
                                | b"void"
                                | b"delete"
                                | b"yield"
                                | b"in"
                                | b"instanceof"
                                | b"extends"
                        ),
                );
                &rest[length.max(1)..]
            }
        };
        last = *first;
        if depth + keywords > MAX_DEPTH || open.len() > MAX_BRACKETS {
            return Err(Cause::Limit);
        }
    }
    Err(Cause::Limit)
}

/// What follows a string, and whether it has ended, as opposed to a template having reached a `${`.
fn past_string(mut rest: &[u8], quote: u8) -> Result<(&[u8], bool), Cause> {
    loop {
        rest = match rest {
            [b'\\', _, after @ ..] => after,
            [b'$', b'{', after @ ..] if quote == b'`' => return Ok((after, false)),
            [byte, after @ ..] if *byte == quote => return Ok((after, true)),
            [_, after @ ..] => after,
            [] => return Err(Cause::Syntax),
        };
    }
}

fn past_regex(mut rest: &[u8]) -> Result<&[u8], Cause> {
    let mut in_class = false;
    loop {
        rest = match rest {
            [b'\\', _, after @ ..] => after,
            [b'/', after @ ..] if !in_class => return Ok(after),
            [byte, after @ ..] => {
                in_class = *byte == b'[' || (in_class && *byte != b']');
                after
            }
            [] => return Err(Cause::Syntax),
        };
    }
}
