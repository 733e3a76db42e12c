//! Turns a word as it was written into what the shell makes of it: quotes removed, braces expanded, globs and
//! substitutions marked.
//!
//! brush-parser has a reader of words too, but it keeps them in a global cache, and they can hold secrets.

use std::borrow::Cow;

use crate::{Cause, Word};

const MAX_ALTERNATIVES: usize = 256;
const MAX_BRACED_BYTES: usize = 2048;

#[derive(Clone)]
enum Piece<'a> {
    Bare(&'a str),
    Quoted(Cow<'a, str>),
    /// One of `{,}*?[`, unquoted.
    Special(u8),
    Substitution(&'a str),
}

/// What was found in a word, beside the words that it becomes.
#[derive(Default)]
pub struct Notes<'a> {
    pub unreadable: Option<Cause>,
    /// It has braces or `$'...'`, which are plain text to some shells.
    pub is_bashism: bool,
    /// The command lines that its substitutions run.
    pub commands: Vec<Cow<'a, str>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Context {
    Unquoted,
    DoubleQuotes,
    HereDocument,
}

pub fn expand<'a>(raw: &'a str, notes: &mut Notes<'a>, out: &mut Vec<Word>) {
    if raw.bytes().all(|byte| !b"\\'\"$`{*?[ \t\n;&|<>()".contains(&byte)) {
        return out.push(Word::literal(raw));
    }
    let pieces = split(raw, Context::Unquoted, notes);
    if !pieces.iter().any(|piece| matches!(piece, Piece::Special(b'{'))) {
        return out.push(join(&pieces));
    }
    match (raw.len() <= MAX_BRACED_BYTES).then(|| expand_braces(pieces.clone())).flatten() {
        Some(all) => {
            notes.is_bashism |= all.len() > 1 || all[0].len() != pieces.len();
            out.extend(all.iter().filter(|pieces| !pieces.is_empty()).map(|pieces| join(pieces)));
        }
        None => {
            notes.unreadable = Some(Cause::Limit);
            out.push(Word { is_computed: true, ..join(&pieces) });
        }
    }
}

/// A word in which the shell expands no braces: a variable's value, or a here-string.
pub fn single<'a>(raw: &'a str, notes: &mut Notes<'a>) -> Word {
    join(&split(raw, Context::Unquoted, notes))
}

/// The text of a here-document whose tag is not quoted.
pub fn document<'a>(raw: &'a str, notes: &mut Notes<'a>) -> Word {
    join(&split(raw, Context::HereDocument, notes))
}

/// For a glob that no shell reads, in which quotes are text. None if there are too many.
pub fn brace_alternatives(glob: &str) -> Option<Vec<String>> {
    let pieces = glob.split_inclusive(['{', ',', '}']).flat_map(|part| match part.as_bytes() {
        [.., last @ (b'{' | b',' | b'}')] => [Piece::Bare(&part[..part.len() - 1]), Piece::Special(*last)],
        _ => [Piece::Bare(part), Piece::Bare("")],
    });
    let all = expand_braces((glob.len() <= MAX_BRACED_BYTES).then(|| pieces.collect())?)?;
    Some(all.iter().map(|pieces| join(pieces).text).collect())
}

fn split<'a>(raw: &'a str, mut context: Context, notes: &mut Notes<'a>) -> Vec<Piece<'a>> {
    let (mut rest, mut pieces) = (raw, Vec::new());
    while !rest.is_empty() {
        let is_unquoted = context == Context::Unquoted;
        let (piece, taken) = match rest.as_bytes() {
            [b'\\', b'\n', ..] => (Piece::Bare(""), 2),
            [b'\\', next, ..]
                if is_unquoted || b"$`\\".contains(next) || (*next == b'"' && context != Context::HereDocument) =>
            {
                let end = rest.ceil_char_boundary(2);
                (Piece::Quoted(rest[1..end].into()), end)
            }
            [b'\'', ..] if is_unquoted => {
                let inside = rest[1..].split('\'').next().unwrap_or_default();
                notes.unreadable = notes.unreadable.or((inside.len() + 2 > rest.len()).then_some(Cause::Syntax));
                (Piece::Quoted(inside.into()), inside.len() + 2)
            }
            [b'$', b'\'', ..] if is_unquoted => {
                let inside = rest[2..].split('\'').next().unwrap_or_default();
                // Shells differ on where such a string ends, if it has an escaped quote.
                if (inside.len() - inside.trim_end_matches('\\').len()) % 2 == 1 {
                    notes.unreadable = Some(Cause::Syntax);
                }
                notes.is_bashism = true;
                let text = unescape_c(inside);
                (Piece::Quoted(text.split('\0').next().unwrap_or_default().to_owned().into()), inside.len() + 3)
            }
            [b'$', b'"', ..] if is_unquoted => {
                notes.is_bashism = true;
                (Piece::Bare(""), 1)
            }
            [b'"', ..] if context != Context::HereDocument => {
                context = if is_unquoted { Context::DoubleQuotes } else { Context::Unquoted };
                (Piece::Quoted("".into()), 1)
            }
            // These are numbers, whatever has run.
            [b'$', b'?' | b'$' | b'#', ..] => (Piece::Quoted(rest[..2].into()), 2),
            [b'$' | b'`', ..] => match substitution(rest, notes) {
                0 => (Piece::Quoted("$".into()), 1),
                length => (Piece::Substitution(&rest[..length]), length),
            },
            [special @ (b'{' | b',' | b'}' | b'*' | b'?' | b'['), ..] if is_unquoted => (Piece::Special(*special), 1),
            [first, ..] => {
                // The tokenizer would have ended the word here, had it read the quotes as we do.
                if is_unquoted && b" \t\n;&|<>()".contains(first) {
                    notes.unreadable = Some(Cause::Syntax);
                }
                let stops: &[u8] = if is_unquoted { b"\\'\"$`{,}*?[ \t\n;&|<>()" } else { b"\\\"$`" };
                let length =
                    rest.bytes().skip(1).position(|byte| stops.contains(&byte)).map_or(rest.len(), |at| at + 1);
                (if is_unquoted { Piece::Bare(&rest[..length]) } else { Piece::Quoted(rest[..length].into()) }, length)
            }
            [] => break,
        };
        pieces.push(piece);
        rest = rest.get(taken..).unwrap_or_default();
    }
    if context == Context::DoubleQuotes {
        notes.unreadable = Some(Cause::Syntax);
    }
    pieces
}

/// The length of the substitution that `text` starts with; 0 for a `$` that stands for itself.
fn substitution<'a>(text: &'a str, notes: &mut Notes<'a>) -> usize {
    let length = match text.as_bytes() {
        [b'`', ..] => {
            let end = closing(text, 1, b'`');
            notes.commands.push(text[1..end].replace("\\`", "`").replace("\\$", "$").into());
            end + 1
        }
        [b'$', b'(', ..] => {
            let end = closing(text, 2, b')');
            notes.commands.push(text[2..end].into());
            end + 1
        }
        [b'$', open @ (b'{' | b'['), ..] => {
            let end = closing(text, 2, if *open == b'{' { b'}' } else { b']' });
            // A default value, or an index, may have commands in it.
            let inside = &text[2..end];
            if inside.starts_with([' ', '|']) {
                notes.commands.push(inside.trim_start_matches('|').into());
            } else if inside.contains(['(', '`']) {
                notes.commands.push(format!(": {}", inside.replace('#', "")).into());
            }
            end + 1
        }
        [b'$', b'0'..=b'9' | b'@' | b'*' | b'!' | b'-', ..] => 2,
        [b'$', b'\\', b'\n', ..] => 3,
        _ => match text.bytes().skip(1).take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count() {
            0 => return 0,
            name => name + 1,
        },
    };
    notes.unreadable = notes.unreadable.or(Some(Cause::Substitution));
    length.min(text.len())
}

/// Where a substitution ends; the end of the text if it doesn't. This need only be right for what people write,
/// since the word is unreadable in any case.
fn closing(text: &str, mut at: usize, closer: u8) -> usize {
    let (bytes, mut awaited, mut tag) = (text.as_bytes(), vec![closer], None);
    while let (Some(&byte), Some(&closer)) = (bytes.get(at), awaited.last()) {
        match byte {
            b'\\' if closer != b'\'' => at += 1,
            _ if byte == closer && awaited.len() == 1 => return at,
            _ if byte == closer => drop(awaited.pop()),
            _ if matches!(closer, b'\'' | b'`') => {}
            b'(' if closer != b'"' || bytes[at - 1] == b'$' => awaited.push(b')'),
            b'{' if bytes[at - 1] == b'$' => awaited.push(b'}'),
            _ if closer == b'"' => {}
            b'\'' | b'"' | b'`' => awaited.push(byte),
            b'<' if bytes[at - 1] == b'<' => {
                let rest = text[at + 1..].trim_start_matches(['-', ' ', '\'', '"', '\\']);
                let length = rest.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count();
                tag = Some(&rest[..length]).filter(|tag| !tag.is_empty() && bytes[at - 2] != b'<');
            }
            b'\n' => {
                if let Some(tag) = tag.take() {
                    let lines = text[at + 1..].split_inclusive('\n');
                    let body = lines.take_while(|line| line.trim().trim_end_matches([')', '"']) != tag);
                    at += body.map(str::len).sum::<usize>();
                }
            }
            _ => {}
        }
        at += 1;
    }
    text.len()
}

/// The text of `$'...'`, or of a name that git has quoted.
pub fn unescape_c(text: &str) -> String {
    let (mut rest, mut out) = (text.as_bytes(), Vec::new());
    while let [first, after @ ..] = rest {
        let number = |skip: usize, radix: u32, most: usize| {
            let digits = after[skip..].iter().take(most).map_while(|&digit| char::from(digit).to_digit(radix));
            let (value, count) = digits.fold((0, 0), |(value, count), digit| (value * radix + digit, count + 1));
            (count > 0).then_some((value, skip + count))
        };
        let escape = match (first, after) {
            (b'\\', [b'0'..=b'7', ..]) => number(0, 8, 3),
            (b'\\', [b'x', ..]) => number(1, 16, 2),
            (b'\\', [b'u', ..]) => number(1, 16, 4),
            (b'\\', [b'U', ..]) => number(1, 16, 8),
            (b'\\', [b'c', letter, ..]) => Some((u32::from(letter & 0x1f), 2)),
            (b'\\', [letter, ..]) => {
                let known = b"abeEfnrtv\\'\"?".iter().position(|known| known == letter);
                known.map(|at| (u32::from(b"\x07\x08\x1b\x1b\x0c\n\r\t\x0b\\'\"?"[at]), 1))
            }
            _ => None,
        };
        match escape {
            Some((value, _)) if matches!(after[0], b'u' | b'U') => {
                out.extend(char::from_u32(value).unwrap_or_default().encode_utf8(&mut [0; 4]).bytes());
            }
            Some((value, _)) => out.push(value as u8),
            None => out.push(*first),
        }
        rest = &after[escape.map_or(0, |(_, taken)| taken)..];
    }
    String::from_utf8_lossy(&out).into_owned()
}

/// None past the limit, or for a sequence with a step or with padding.
fn expand_braces(pieces: Vec<Piece<'_>>) -> Option<Vec<Vec<Piece<'_>>>> {
    let (mut open, mut done) = (vec![pieces], Vec::new());
    while let Some(pieces) = open.pop() {
        let Some((start, end, commas)) = (0..pieces.len()).find_map(|start| braces_at(&pieces, start)) else {
            done.push(pieces);
            continue;
        };
        let members: Vec<Vec<Piece>> = match &pieces[start + 1..end] {
            [Piece::Bare(range)] if commas.is_empty() => {
                sequence(range)?.into_iter().map(|item| vec![Piece::Quoted(item.into())]).collect()
            }
            _ if commas.is_empty() => return None,
            _ => {
                let (starts, ends) = ([start].into_iter().chain(commas.clone()), commas.into_iter().chain([end]));
                starts.zip(ends).map(|(from, to)| pieces[from + 1..to].to_vec()).collect()
            }
        };
        if open.len() + done.len() + members.len() > MAX_ALTERNATIVES {
            return None;
        }
        open.extend(members.iter().rev().map(|member| [&pieces[..start], member, &pieces[end + 1..]].concat()));
    }
    Some(done)
}

/// The braces that open at `start`, with the commas between them. As in bash, only a comma or `..` lets them close.
fn braces_at(pieces: &[Piece<'_>], start: usize) -> Option<(usize, usize, Vec<usize>)> {
    match pieces[start..] {
        [Piece::Special(b'{'), Piece::Special(b'}'), ..] if start == 0 => return None,
        [Piece::Special(b'{'), ..] => {}
        _ => return None,
    }
    let (mut depth, mut commas, mut is_range) = (0usize, Vec::new(), false);
    for (at, piece) in pieces.iter().enumerate().skip(start + 1) {
        match piece {
            Piece::Special(b'{') => depth += 1,
            Piece::Special(b'}') if depth == 0 && (is_range || !commas.is_empty()) => return Some((start, at, commas)),
            Piece::Special(b'}') => depth = depth.saturating_sub(1),
            Piece::Special(b',') if depth == 0 => commas.push(at),
            Piece::Bare(text) if depth == 0 => is_range |= text.contains(".."),
            _ => {}
        }
    }
    None
}

fn sequence(range: &str) -> Option<Vec<String>> {
    let (first, last) = range.split_once("..")?;
    let number = |text: &str| text.parse::<u32>().ok().filter(|number| number.to_string() == text);
    let letter = |text: &str| text.parse::<char>().ok().filter(char::is_ascii_lowercase).map(u32::from);
    let letters = letter(first).zip(letter(last));
    let (first, last) = letters.or(number(first).zip(number(last)))?;
    let spell = |item: u32| if letters.is_some() { char::from(item as u8).to_string() } else { item.to_string() };
    (first <= last && ((last - first) as usize) < MAX_ALTERNATIVES).then(|| (first..=last).map(spell).collect())
}

fn join(pieces: &[Piece<'_>]) -> Word {
    let (mut text, mut pattern) = (String::new(), String::new());
    let (mut is_glob, mut is_computed) = (false, false);
    for (at, piece) in pieces.iter().enumerate() {
        let from = text.len();
        match piece {
            Piece::Bare(part) | Piece::Substitution(part) => text += part,
            Piece::Quoted(part) => text += part,
            Piece::Special(byte) => text.push(char::from(*byte)),
        }
        is_glob |= matches!(piece, Piece::Special(b'*' | b'?' | b'['));
        is_computed |= matches!(piece, Piece::Substitution(_));
        pattern += match piece {
            Piece::Substitution("$HOME" | "${HOME}") if from == 0 && at <= 1 => "~",
            Piece::Substitution("$PWD" | "${PWD}" | "$(pwd)") if from == 0 => ".",
            Piece::Substitution(_) => "*",
            _ => &text[from..],
        };
    }
    is_glob &= text.contains(['*', '?', ']']);
    Word { text, pattern: (is_glob || is_computed).then_some(pattern), is_computed }
}
