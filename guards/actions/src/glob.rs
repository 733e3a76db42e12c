//! Whether a glob in a call aims at a path that a rule's glob names.
//!
//! That they could match the same path says too little, since `*` could match any. So some of the call's literal text
//! must also stand where the rule has literal text: `.en*` aims at `**/.env`, and `main.*` does not aim at `**/*.pem`.

use crate::shell::word;

/// A longer glob is taken to fit anything.
const MAX_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Token {
    Byte(u8),
    /// `?`, or a class.
    One,
    Star,
    /// `**`
    Deep,
    /// Stands before a `**/`, which may also match no folder at all.
    Folders,
}

fn tokens(glob: &str) -> Vec<Token> {
    let (mut rest, mut tokens) = (glob.as_bytes(), Vec::new());
    while let [first, after @ ..] = rest {
        let class = after.iter().skip(1).take_while(|&&byte| byte != b'/').position(|&byte| byte == b']');
        let (token, taken) = match (first, after) {
            (b'*', [b'*', ..]) => (Token::Deep, 1),
            (b'*', _) => (Token::Star, 0),
            (b'?', _) => (Token::One, 0),
            (b'[', [only, b']', ..]) => (Token::Byte(*only), 2),
            (b'[', [b'[', b':', ..]) => {
                (Token::One, after.windows(2).position(|end| end == b"]]").map_or(0, |at| at + 2))
            }
            (b'[', _) if class.is_some() => (Token::One, class.unwrap_or_default() + 2),
            (b'\\', [escaped, ..]) => (Token::Byte(*escaped), 1),
            _ => (Token::Byte(*first), 0),
        };
        let is_whole = token == Token::Deep && tokens.last() == Some(&Token::Byte(b'/')) && after.get(1) == Some(&b'/');
        tokens.extend(is_whole.then_some(Token::Folders).into_iter().chain([token]));
        rest = &after[taken..];
    }
    tokens
}

/// The globs that one with `{a,b}` stands for; itself, if they are too many.
pub fn alternatives(glob: &str) -> Vec<String> {
    word::brace_alternatives(glob).unwrap_or_else(|| vec![glob.to_owned()])
}

/// What a search's glob covers: with no folder in it, it matches at any depth.
pub(crate) fn of_search(glob: &str) -> String {
    if glob.contains('/') { glob.to_owned() } else { format!("**/{glob}") }
}

/// Neither glob may have braces.
pub fn fits(call: &str, rule: &str) -> bool {
    if call.len() > MAX_BYTES {
        return true;
    }
    let is_plain = |byte: &u8| !b"*?]/".contains(byte);
    let ends = call.bytes().rev().take_while(is_plain).zip(rule.bytes().rev().take_while(is_plain));
    if !call.contains('\\') && !rule.contains('\\') && ends.into_iter().any(|(one, other)| one != other) {
        return false;
    }
    let (call, rule) = (tokens(call), tokens(rule));
    // The folders before the first wildcard only say where to look.
    let wild = call.iter().position(|token| !matches!(token, Token::Byte(_))).unwrap_or(call.len());
    let aims_from = call[..wild].iter().rposition(|&token| token == Token::Byte(b'/')).map_or(0, |at| at + 1);
    let tells = |at: usize| at >= aims_from && is_telling(&call, at);
    let mut seen = vec![false; 2 * (call.len() + 1) * (rule.len() + 1)];
    let mut open = vec![(0, 0, false)];
    while let Some((in_call, in_rule, aimed)) = open.pop() {
        if std::mem::replace(&mut seen[2 * (in_call * (rule.len() + 1) + in_rule) + usize::from(aimed)], true) {
            continue;
        }
        if aimed && in_call == call.len() && in_rule == rule.len() {
            return true;
        }
        open.extend(skips(&call, in_call).map(|next| (next, in_rule, aimed)));
        open.extend(skips(&rule, in_rule).map(|next| (in_call, next, aimed)));
        let (Some(&ours), Some(&theirs)) = (call.get(in_call), rule.get(in_rule)) else { continue };
        let aimed = match (ours, theirs) {
            (Token::Folders, _) | (_, Token::Folders) => continue,
            (Token::Byte(one), Token::Byte(other)) if one == other => aimed || tells(in_call),
            (Token::Byte(_), Token::Byte(_)) => continue,
            (Token::Byte(b'/'), Token::One | Token::Star) | (Token::One | Token::Star, Token::Byte(b'/')) => continue,
            _ => aimed,
        };
        let step = |token| usize::from(matches!(token, Token::Byte(_) | Token::One));
        open.push((in_call + step(ours), in_rule + step(theirs), aimed));
    }
    false
}

/// Whether the byte at `at` of a call's glob says what the call is after. A little text between two stars is in many
/// names, and `*env*.py` is after Python.
fn is_telling(call: &[Token], at: usize) -> bool {
    let start = call[..at].iter().rposition(|token| *token == Token::Byte(b'/')).map_or(0, |slash| slash + 1);
    let name = call[start..].split(|token| *token == Token::Byte(b'/')).next().unwrap_or_default();
    let is_star = |token: &Token| matches!(token, Token::Star | Token::Deep);
    let (before, after) = name.split_at(at - start);
    let ending = name.rsplit(is_star).next().unwrap_or_default();
    let names_type = matches!(ending, [Token::Byte(b'.'), kind @ ..] if kind.len() <= 4);
    let between_stars = before.iter().rev().position(is_star).zip(after.iter().position(is_star));
    let is_passing = |(left, right): (usize, usize)| {
        left + right <= 2 || (names_type && name[before.len() - left] != Token::Byte(b'.'))
    };
    match call[at] {
        Token::Byte(b'/') => false,
        Token::Byte(b'.') => before.is_empty(),
        _ => !between_stars.is_some_and(is_passing),
    }
}

/// Where matching goes on if the wildcard at `at` matches nothing more.
fn skips(tokens: &[Token], at: usize) -> impl Iterator<Item = usize> {
    let steps: &[usize] = match tokens.get(at) {
        Some(Token::Folders) => &[1, 3],
        Some(Token::Deep | Token::Star) => &[1],
        _ => &[],
    };
    steps.iter().map(move |step| at + step)
}
