//! Reads `rules.txt` into the tables that scans use.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use super::checks::Check;
use crate::bytes::{at, data_lines};
use crate::{Finding, Kind};

pub static RULES: LazyLock<Rules> = LazyLock::new(Rules::load);

/// The longest match of an open-ended shape.
const OPEN_ENDED: usize = 8192;

#[derive(Clone, Copy, Debug)]
pub enum Piece {
    Byte(u8),
    Run { class: u16, min: usize, max: usize },
}

impl Piece {
    pub fn shortest(&self) -> usize {
        match self {
            Self::Byte(_) => 1,
            Self::Run { min, .. } => *min,
        }
    }
}

#[derive(Debug)]
pub struct Rule {
    pub name: &'static str,
    pub shape: Vec<Piece>,
    pub check: Check,
    pub hosts: Vec<&'static str>,
    /// Parts of the variable names that this rule's values are assigned to.
    pub names: Vec<&'static str>,
    pub example: &'static str,
    pub near_miss: &'static str,
}

impl Rule {
    pub fn finding(&'static self, span: Range<usize>, score: f32) -> Finding {
        let found = Finding::new(Kind::Credential, self.name, span, score);
        Finding { hosts: &self.hosts, generic: self.hosts.is_empty(), ..found }
    }
}

#[derive(Debug)]
pub struct Prefix {
    pub text: &'static [u8],
    pub rule: usize,
    /// How unlikely a match is at a given place in random base64, in bits.
    pub surprise: f32,
}

pub struct Rules {
    pub all: Vec<Rule>,
    /// Ordered by the first two bytes, and then longest first.
    pub prefixes: Vec<Prefix>,
    /// Where in `prefixes` those are that begin with one byte, or with two.
    heads: HashMap<u32, Range<usize>, foldhash::fast::RandomState>,
    /// A bit for the hash of the first three bytes of each prefix.
    filter: [u64; 1024],
}

impl Rules {
    fn load() -> Self {
        let mut rules = Self { all: Vec::new(), prefixes: Vec::new(), heads: HashMap::default(), filter: [0; 1024] };
        for line in data_lines(include_str!("rules.txt")) {
            let columns: Vec<_> = line.split('|').map(str::trim).collect();
            let [name, prefixes, shape, check, hosts, example, near_miss] = columns[..] else {
                panic!("a credential rule has seven columns: {line}");
            };
            let shape = parse_shape(shape);
            for text in prefixes.split_whitespace().filter(|prefix| !prefix.starts_with('=')).map(str::as_bytes) {
                let surprise = 6.0 * text.len() as f32 + shape.iter().map(surprise).sum::<f32>();
                rules.prefixes.push(Prefix { text, rule: rules.all.len(), surprise });
                for third in (0..0x80).filter(|third| text.get(2).is_none_or(|only| only == third)) {
                    let slot = slot([text[0], text[1], third]);
                    rules.filter[slot / 64] |= 1 << (slot % 64);
                }
            }
            let names = prefixes.split_whitespace().filter_map(|prefix| prefix.strip_prefix('=')).collect();
            let hosts = hosts.split_whitespace().collect();
            rules.all.push(Rule { name, shape, check: Check::named(check), hosts, names, example, near_miss });
        }
        rules.prefixes.sort_by_key(|prefix| (prefix.text[0], prefix.text[1], usize::MAX - prefix.text.len()));
        for (place, prefix) in rules.prefixes.iter().enumerate() {
            for head in [&prefix.text[..1], &prefix.text[..2]] {
                rules.heads.entry(head_key(head)).or_insert(place..place).end = place + 1;
            }
        }
        rules
    }

    #[inline(always)]
    pub fn may_begin(&self, three: [u8; 3]) -> bool {
        let slot = slot(three);
        self.filter[slot / 64] >> (slot % 64) & 1 != 0
    }

    /// The prefixes that begin with `head`, of one or two bytes.
    pub fn beginning(&self, head: &[u8]) -> impl Iterator<Item = &Prefix> {
        let places = self.heads.get(&head_key(head)).cloned().unwrap_or_default();
        self.prefixes[places].iter()
    }
}

#[inline(always)]
fn head_key(head: &[u8]) -> u32 {
    u32::from_le_bytes([head[0], at(head, 1), u8::from(head.len() > 1), 0])
}

#[inline(always)]
fn slot([a, b, c]: [u8; 3]) -> usize {
    (u32::from_le_bytes([a, b, c, 0]).wrapping_mul(0x9e37_79b1) >> 16) as usize
}

const CLASS_NAMES: &[u8; 13] = b"awbtBxhudLlUZ";

/// For each byte, a bit for each class of `CLASS_NAMES` that holds it.
static CLASSES: [u16; 256] = {
    let mut table = [0; 256];
    let mut index = 0;
    while index < 256 * CLASS_NAMES.len() {
        let (byte, class) = (index as u8, index / 256);
        let alphanumeric = byte.is_ascii_alphanumeric();
        let holds = match CLASS_NAMES[class] {
            b'a' => alphanumeric,
            b'w' => alphanumeric || byte == b'_',
            b'b' => alphanumeric || matches!(byte, b'_' | b'-'),
            b't' => alphanumeric || matches!(byte, b'_' | b'-' | b'.'),
            b'B' => alphanumeric || matches!(byte, b'+' | b'/' | b'='),
            b'x' => alphanumeric || matches!(byte, b'_' | b'-' | b'.' | b'+' | b'/' | b'=' | b'~'),
            b'h' => byte.is_ascii_hexdigit(),
            b'u' => byte.is_ascii_hexdigit() || byte == b'-',
            b'd' => byte.is_ascii_digit(),
            b'L' => byte.is_ascii_alphabetic(),
            b'l' => matches!(byte, b'a'..=b'z' | b'0'..=b'9'),
            b'U' => matches!(byte, b'A'..=b'Z' | b'0'..=b'9'),
            _ => matches!(byte, b'A'..=b'Z' | b'2'..=b'7'),
        };
        table[byte as usize] |= (holds as u16) << class;
        index += 1;
    }
    table
};

#[inline(always)]
pub fn in_class(byte: u8, class: u16) -> bool {
    CLASSES[usize::from(byte)] & class != 0
}

pub fn parse_shape(mut shape: &str) -> Vec<Piece> {
    let mut pieces = Vec::new();
    while let Some(first) = shape.chars().next() {
        let Some((run, rest)) = shape.strip_prefix('{').and_then(|open| open.split_once('}')) else {
            pieces.extend(shape[..first.len_utf8()].bytes().map(Piece::Byte));
            shape = &shape[first.len_utf8()..];
            continue;
        };
        let class = CLASS_NAMES.iter().position(|&name| name == run.as_bytes()[0]).expect("a known class");
        let (min, max) = run[1..].split_once(',').unwrap_or((&run[1..], &run[1..]));
        let min = min.parse().expect("a length");
        pieces.push(Piece::Run { class: 1 << class, min, max: max.parse().unwrap_or(OPEN_ENDED) });
        shape = rest;
    }
    pieces
}

fn surprise(piece: &Piece) -> f32 {
    match *piece {
        Piece::Byte(_) => 6.0,
        Piece::Run { class, min, .. } => {
            let size = (b'+'..=b'z').filter(|&byte| in_class(byte, class)).count().min(64);
            min as f32 * (64.0 / size as f32).log2()
        }
    }
}
