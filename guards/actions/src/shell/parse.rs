//! Hands a command line to brush-parser, within limits, and says where its reading may differ from a shell's.
//!
//! That parser recurses without a bound, and backtracks on nested `case`, `((` and `=~`, so those are counted first.

use brush_parser::ast::{Program, Word};
use brush_parser::{ParserOptions, Token, parse_tokens, uncached_tokenize_str};

use crate::Cause;

pub const MAX_BYTES: usize = 256 * 1024;
/// Operators and runs of blanks, in here-documents too.
const MAX_SEPARATORS: usize = 16_384;
/// Of the `$(`, `${` and `$[` that could have another inside.
const MAX_SUBSTITUTIONS: usize = 48;
/// Of subshells, groups, loops and conditions.
const MAX_COMPOUNDS: usize = 48;
const MAX_CASES: usize = 4;
const MAX_PARENTHESES_BY_REGEX: usize = 6;

/// Starts the index of a word that the parser was not shown. No command line can hold it.
const STAND_IN: char = '\0';

pub struct Parsed {
    pub program: Program,
    withheld: Vec<String>,
}

impl Parsed {
    /// A word as it was written.
    pub fn raw<'a>(&'a self, word: &'a Word) -> &'a str {
        let index = word.value.split_once(STAND_IN).and_then(|(_, index)| index.parse::<usize>().ok());
        index.and_then(|index| self.withheld.get(index)).unwrap_or(&word.value)
    }
}

pub fn parse(line: &str) -> Result<Parsed, Cause> {
    check_text(line)?;
    let options = ParserOptions { enable_extended_globbing: false, ..ParserOptions::default() };
    // The tokenizer never ends if the text stops on the line of a here-document whose tag is empty.
    let mut tokens =
        uncached_tokenize_str(&format!("{line}\n\n"), &options.tokenizer_options()).map_err(|_| Cause::Syntax)?;
    check_tokens(&tokens)?;
    let mut withheld = Vec::new();
    for token in &mut tokens {
        let Token::Word(word, _) = token else { continue };
        // The parser reads a value's substitutions in exponential time, and panics on a descriptor of many digits.
        let name = word.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"_+".contains(byte)).count();
        let kept = match word.as_bytes().get(name) {
            Some(b'=') if name > 0 && word.contains(['$', '`', '(', STAND_IN]) => name + 1,
            Some(b'[') if name > 0 => 0,
            None if name > 9 && word.bytes().all(|byte| byte.is_ascii_digit()) => 0,
            _ => continue,
        };
        let stand_in = format!("{}{STAND_IN}{}", &word[..kept], withheld.len());
        withheld.push(std::mem::replace(word, stand_in));
    }
    let program = parse_tokens(&tokens, &options).map_err(|_| Cause::Syntax)?;
    Ok(Parsed { program, withheld })
}

fn check_text(line: &str) -> Result<(), Cause> {
    if line.len() > MAX_BYTES {
        return Err(Cause::Limit);
    }
    // The tokenizer joins continued lines inside `$'...'`, and bash doesn't.
    if line.split("$'").skip(1).any(|rest| rest.split('\'').next().is_some_and(|inside| inside.contains("\\\n"))) {
        return Err(Cause::Syntax);
    }
    let (mut separators, mut substitutions, mut last) = (0, 0, b' ');
    for (at, byte) in line.bytes().enumerate() {
        match byte {
            0 => return Err(Cause::Syntax),
            b'(' | b'{' | b'[' if last == b'$' => substitutions += usize::from(!closes_at_once(&line[at..])),
            b' ' | b'\t' if matches!(last, b' ' | b'\t') => {}
            b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'(' | b')' | b'<' | b'>' => separators += 1,
            _ => {}
        }
        last = byte;
    }
    if separators > MAX_SEPARATORS || substitutions > MAX_SUBSTITUTIONS { Err(Cause::Limit) } else { Ok(()) }
}

/// Whether the bracket that `text` starts with has only plain text in it, as in `${name}`.
fn closes_at_once(text: &str) -> bool {
    let next = text.bytes().skip(1).find(|byte| b"$`'\"\\(){}[]<#\n".contains(byte));
    matches!((text.as_bytes()[0], next), (b'(', Some(b')')) | (b'{', Some(b'}')))
}

fn check_tokens(tokens: &[Token]) -> Result<(), Cause> {
    let count = |words: &[&str]| tokens.iter().filter(|token| words.contains(&token.to_str())).count();
    let compounds = count(&["(", "{", "!", "[[", "if", "for", "while", "until", "case", "coproc"]);
    if compounds == 0 {
        return Ok(());
    }
    // Arithmetic can run commands, and the parser takes nested subshells for it.
    if tokens.windows(2).any(|pair| pair[0].to_str() == "(" && pair[1].to_str() == "(") {
        return Err(Cause::Code);
    }
    let is_deep = compounds > MAX_COMPOUNDS
        || count(&["case"]) > MAX_CASES
        || (count(&["=~"]) > 0 && count(&["("]) > MAX_PARENTHESES_BY_REGEX)
        || (count(&["[["]) > 0 && count(&["&&", "||"]) > 4 * MAX_COMPOUNDS);
    if is_deep { Err(Cause::Limit) } else { Ok(()) }
}

/// Whether a shell ends this here-document where the parser did. It joins continued lines first, and has more ways
/// to quote a tag.
pub fn ends_alike(tag: &str, document: &str, expands: bool) -> bool {
    let inside = |quote| tag.strip_prefix(quote)?.strip_suffix(quote);
    let bare = inside('\'').or_else(|| inside('"')).or_else(|| tag.strip_prefix('\\')).unwrap_or(tag);
    let is_plain = !bare.is_empty() && !bare.contains(['\'', '"', '\\', '$', '`', '\n']) && bare.trim() == bare;
    let is_moved = || {
        document.ends_with("\\\n")
            || document.replace("\\\n", "").lines().any(|line| line.trim_start_matches('\t') == bare)
    };
    is_plain && !(expands && document.contains("\\\n") && is_moved())
}
