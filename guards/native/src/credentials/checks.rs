//! Structure and checksums that confirm a shape, and the looks of a value that is random or only stands in for one.

use std::ops::Range;

use crate::bytes::{at, before, contains, contains_any, skip, skip_back};
use crate::decode::BASE64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    None,
    /// Ends in a CRC-32 in base 62. A good one vouches for a match anywhere; a bad one changes nothing.
    Crc,
    /// Holds a digit.
    Digit,
    /// Stands alone, between spaces, quotes or the like.
    Alone,
    /// Begins with a JOSE header.
    Jose,
    /// Begins with a number in base64.
    Snowflake,
    /// The marker comes after a part of the key: a number, 32 hex digits, or 3, 14 or 52 other characters.
    Bot,
    Datacentre,
    Entra,
    Lead,
    Azure,
}

impl Check {
    pub fn named(name: &str) -> Self {
        match name {
            "" => Self::None,
            "crc" => Self::Crc,
            "digit" => Self::Digit,
            "alone" => Self::Alone,
            "jose" => Self::Jose,
            "snowflake" => Self::Snowflake,
            "bot" => Self::Bot,
            "datacentre" => Self::Datacentre,
            "entra" => Self::Entra,
            "lead" => Self::Lead,
            "azure" => Self::Azure,
            _ => panic!("unknown check {name}"),
        }
    }

    /// Where the credential starts and whether the check proves it, or `None` if the check refutes it.
    pub fn apply(self, text: &[u8], span: Range<usize>) -> Option<(usize, bool)> {
        let (start, token) = (span.start, &text[span.clone()]);
        let lead = |min, max, test: fn(u8) -> bool| {
            let from = skip_back(text, start, max, test);
            (start - from >= min).then_some((from, self != Self::Datacentre))
        };
        let is_token = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'_' | b'-');
        match self {
            Self::None => Some((start, false)),
            Self::Crc => Some((start, has_crc(token))),
            Self::Digit => token.iter().any(u8::is_ascii_digit).then_some((start, false)),
            Self::Alone => {
                let open = matches!(before(text, start, 1), 0 | b' ' | b'=' | b'"' | b'\'');
                (open && !is_token(at(text, span.end)) && at(text, span.end) != b'=' && token[3] != b'A')
                    .then_some((start, false))
            }
            Self::Jose => contains(&BASE64.decode(token, 256), "\"alg\"").then_some((start, true)),
            Self::Snowflake => BASE64.decode(token, 17).iter().all(u8::is_ascii_digit).then_some((start, true)),
            Self::Bot => lead(8, 12, |byte| byte.is_ascii_digit()),
            Self::Datacentre => lead(32, 32, |byte| byte.is_ascii_hexdigit()),
            Self::Entra => lead(3, 3, |byte| byte.is_ascii_alphanumeric() || b"_~.-".contains(&byte)),
            Self::Lead => lead(14, 14, |byte| byte.is_ascii_alphanumeric()),
            Self::Azure => lead(52, 52, |byte| byte.is_ascii_alphanumeric()),
        }
    }
}

fn has_crc(token: &[u8]) -> bool {
    const DIGITS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let Some((body, sum)) = token.get(4..40).map(|rest| rest.split_at(30)) else { return false };
    let mut crc = crc32fast::hash(body) as usize;
    sum.iter().rev().all(|&digit| {
        let expected = DIGITS[crc % 62];
        crc /= 62;
        digit == expected
    })
}

/// Whether a value is what manuals write where a key would go.
pub fn is_placeholder(value: &[u8]) -> bool {
    let value = &value[..value.len().min(96)];
    let filler = value.iter().filter(|byte| matches!(byte, b'x' | b'X' | b'0' | b'*' | b'.' | b'-' | b'_')).count();
    // Four letters turn up by chance in long keys, so short words count only when set apart.
    let set_apart = |word: &[u8]| crate::bytes::is_any(word, &["your", "here", "insert", "replace"]);
    filler * 4 >= value.len() * 3
        || contains_any(value, &["xxxxxxxx", "placeholder", "redacted", "changeme", "yourapi", "yourtoken"])
        || value.split(|byte| !byte.is_ascii_alphanumeric()).any(set_apart)
}

/// Whether a text begins with what is encrypted so that it can be published: by Sealed Secrets, SOPS, Jasypt, Spring,
/// Vault or AWS KMS.
pub fn is_ciphertext(text: &[u8]) -> bool {
    // A sealed value begins with the length of its RSA block, of 256, 384 or 512 bytes.
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/');
    let sealed = matches!(text, [b'A', b'g' | b'Q' | b'Y', b'A'..=b'D', ..]) && skip(text, 0, 340, is_base64) == 340;
    sealed || ["ENC[", "ENC(", "{cipher}", "vault:v", "AQICAH"].iter().any(|mark| text.starts_with(mark.as_bytes()))
}

/// Whether a text begins with the place where a secret is kept. A password inside a URL is found by itself.
pub fn is_reference(value: &[u8]) -> bool {
    contains(&value[..value.len().min(24)], "://") || value.starts_with(b"arn:") || value.starts_with(b"npm:")
}

/// Whether a value is words and a short hash, as Kubernetes and Kustomize name objects.
pub fn is_objects_name(value: &[u8]) -> bool {
    let parts = || value.split(|&byte| byte == b'-');
    let words = parts().filter(|part| part.iter().all(u8::is_ascii_lowercase));
    parts().all(|part| part.len() <= 10 && !part.iter().any(u8::is_ascii_uppercase) || is_words(part))
        && words.map(<[u8]>::len).sum::<usize>() * 3 >= value.len()
}

/// Whether a value looks like a generated key, and not like a name, a path or an example.
pub fn is_secret(value: &[u8]) -> bool {
    let parts = || value.split(|&byte| byte == b'.');
    // A key may have a short tag before a dot, but a file's name has its type after one.
    let tagged = parts().next_back().is_some_and(|last| last.len() >= 24 && looks_random(last) && !is_identifier(last));
    let dotted_name = value.contains(&b'.') && value.len() < 64 && !tagged && !parts().all(looks_random);
    value.len() >= 16
        && looks_random(value)
        && !dotted_name
        && !matches!(value, [b'/' | b'.' | b'~', ..] if value.len() < 40)
        && !value.windows(3).any(|three| three == b"...")
        && !is_placeholder(value)
        && !contains_any(&value[..value.len().min(96)], &["example", "sample", "dummy", "123456", "abcdef"])
}

/// Whether a value looks chosen as a password, not written as an example, a reference or a template.
pub fn is_password(value: &[u8]) -> bool {
    let has = |test: fn(&u8) -> bool| value.iter().any(test);
    let (digit, capital, small) = (has(u8::is_ascii_digit), has(u8::is_ascii_uppercase), has(u8::is_ascii_lowercase));
    let symbol = has(|byte| b"!@#$%^&*+?~".contains(byte) || !byte.is_ascii());
    // A sentence in Chinese has no spaces, and a masked password is a row of dots.
    let beyond_ascii = value.iter().filter(|&&byte| byte >= 0xc2).count();
    let kinds = [digit, capital, small, symbol].into_iter().filter(|&kind| kind).count();
    let letters = value.iter().filter(|byte| byte.is_ascii_alphabetic()).count();
    let reference = matches!(value, [b'$' | b'%' | b'/' | b'~' | b'*' | b'&' | b'@' | b'!' | b'#' | b'\\', ..] if kinds < 4)
        || (value.starts_with(b"$") || contains(value, ":$")) && memchr::memchr_iter(b'$', value).count() >= 3
        || has(|byte| b"(){}[]<>\\|".contains(byte))
            && !(kinds == 4 && looks_random(value) || has_stray_bracket(value) || is_scrambled(value))
        || value.contains(&b'.') && !symbol && !looks_random(value);
    let stock = contains_any(value, &["pass", "secret", "test", "foo", "pwd", "1234", "abc", "admin", "user"]);
    (8..=128).contains(&value.len())
        && beyond_ascii <= 4
        && (beyond_ascii == 0 || digit || value.iter().all(|byte| !matches!(byte, 0xe0..)))
        && letters >= 3
        && (digit || symbol && kinds >= 3 || value.len() >= 12 && looks_random(value))
        && (!stock || kinds >= 3 && value.len() >= 11)
        && !reference
        && (!value.contains(&b' ') || is_generated(value) && plain_words(value) <= MAX_PLAIN_WORDS)
        && !is_placeholder(value)
        && !contains_any(value, &["example", "sample", "dummy", "sha256", "base64", "pbkdf"])
}

/// Whether a generated value holds brackets by chance. A call, an index, a type or a template ends in one.
fn has_stray_bracket(value: &[u8]) -> bool {
    let opens = value.iter().position(|byte| b"([{<".contains(byte));
    let is_expression = opens.is_some_and(|open| {
        value.last().is_some_and(|last| b")]}>".contains(last)) || open >= 4 && is_identifier(&value[..open])
    });
    is_generated(value) && !is_expression && !value.contains(&b'\\')
}

/// Whether a value is drawn from all printable characters: it has many kinds of punctuation, and none of the words,
/// operators and ranges that code and patterns have between theirs.
pub fn is_scrambled(value: &[u8]) -> bool {
    let marks = value.iter().filter(|byte| byte.is_ascii_punctuation()).fold(0u128, |set, byte| set | 1 << byte);
    let has_word = |test: fn(&u8) -> bool| value.split(|byte| !test(byte)).any(|word| word.len() >= 5);
    value.len() >= 12
        && marks.count_ones() >= 4
        && b"!@#%^&*~|;?`".iter().any(|mark| marks >> mark & 1 != 0)
        && value.iter().any(u8::is_ascii_uppercase)
        && value.iter().any(u8::is_ascii_lowercase)
        && !has_word(u8::is_ascii_lowercase)
        && !has_word(u8::is_ascii_uppercase)
        && !contains_any(value, &["&&", "||", "==", "=>", "->", "::", "()", ");", "${", "$(", "{{", "a-z", "0-9", "\\"])
}

/// Whether a value changes between letters, digits and punctuation as a generator's do, whatever marks it happens to
/// hold. Django's keys have no capitals, and Terraform's passwords have brackets.
pub fn is_jumbled(value: &[u8]) -> bool {
    let kind = |byte: u8| (byte.is_ascii_lowercase(), byte.is_ascii_uppercase(), byte.is_ascii_digit());
    let has = |test: fn(&u8) -> bool| value.iter().any(test);
    let is_mark = |byte: &&u8| byte.is_ascii_punctuation() && !b"-_./+=:,".contains(byte);
    let is_template = || {
        ["${", "$(", "{{", "%("].iter().any(|mark| value.starts_with(mark.as_bytes()))
            || matches!(value, [b'+' | b'.', .., b'+' | b'.'])
            || contains_any(value, &["a-z", "0-9", "\\", "{0}", "{1}", "%s:"])
    };
    let has_pair = || {
        let begins_pair = |part: &[u8]| {
            let name = part.iter().take_while(|byte| byte.is_ascii_lowercase() || **byte == b'_').count();
            name > 4 && at(part, name) == b'='
        };
        value.split(|byte| *byte == b'&').skip(1).any(begins_pair)
    };
    // A template has its marks at its ends, and a password's hash has none but `$`.
    let marks =
        value.iter().rev().skip(1).rev().skip(1).filter(is_mark).filter(|mark| **mark != b'$' || value[0] != b'$');
    (12..=128).contains(&value.len())
        && value.iter().all(u8::is_ascii_graphic)
        && has(u8::is_ascii_lowercase)
        && (has(u8::is_ascii_uppercase) || value.len() >= 32 && has(u8::is_ascii_digit))
        && marks.count() > 0
        && value.windows(2).filter(|pair| kind(pair[0]) != kind(pair[1])).count() * 5 >= value.len().min(36) * 2
        && !is_template()
        && !has_pair()
}

/// Whether a value with a digit is random in any case, or is a capitalised choice such as `BlueHorse2024`.
pub fn is_made_up(value: &[u8]) -> bool {
    let has = |test: fn(&u8) -> bool| value.iter().any(test);
    let is_chosen = || {
        let word = value.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        word >= 4
            && value[0].is_ascii_uppercase()
            && has(u8::is_ascii_lowercase)
            && at(value, word + 1).is_ascii_digit()
    };
    has(u8::is_ascii_digit) && (value.len() >= 16 && looks_random(value) && !is_objects_name(value) || is_chosen())
}

/// More plain words than this make a sentence.
pub const MAX_PLAIN_WORDS: usize = 2;

pub fn plain_words(value: &[u8]) -> usize {
    value
        .split(|&byte| byte == b' ')
        .filter(|word| word.len() > 1 && word[1..].iter().all(u8::is_ascii_lowercase))
        .count()
}

/// Whether a value is random beyond doubt, as one must be that also has the punctuation of code or of a sentence.
pub fn is_generated(value: &[u8]) -> bool {
    let has = |test: fn(&u8) -> bool| value.iter().any(test);
    has(u8::is_ascii_uppercase)
        && has(u8::is_ascii_lowercase)
        && looks_random(value)
        && switches(value) * 5 >= value.iter().filter(|byte| byte.is_ascii_alphanumeric()).count()
}

/// How often characters switch between capitals, small letters and digits.
fn switches(value: &[u8]) -> usize {
    let kind = |byte: u8| match byte {
        b'a'..=b'z' => 0,
        b'A'..=b'Z' => 1,
        b'0'..=b'9' => 2,
        _ => 3,
    };
    // A capital before a small letter is how words begin, and punctuation is how they are joined.
    let is_switch =
        |pair: &&[u8]| !matches!((kind(pair[0]), kind(pair[1])), (0, 0) | (1, 0 | 1) | (2, 2) | (3, _) | (_, 3));
    value.windows(2).filter(is_switch).count()
}

/// Whether characters switch between capitals, small letters and digits as often as random ones do.
pub fn looks_random(value: &[u8]) -> bool {
    let value = &value[..value.len().min(96)];
    let switches = switches(value);
    let digits = value.iter().filter(|byte| byte.is_ascii_digit()).count();
    let capitals = value.iter().filter(|byte| byte.is_ascii_uppercase()).count();
    switches >= 3 && switches * 6 >= value.len() && (digits > 0 || capitals * 10 >= value.len() * 3)
}

/// Whether a value is words joined by `-` or `_`, such as a package's name.
pub fn is_words(value: &[u8]) -> bool {
    let mut parts = value.split(|byte| matches!(byte, b'-' | b'_' | b'.'));
    let is_word = |part: &[u8]| {
        part.len() <= 14 && (part.iter().all(u8::is_ascii_lowercase) || part.iter().all(u8::is_ascii_uppercase))
    };
    parts.all(is_word)
}

/// Whether a value is a name in a program: `WIN32_ERROR`, or `testRsa2048PrivateKey`.
pub fn is_identifier(value: &[u8]) -> bool {
    let constant = value.contains(&b'_') && !value.iter().any(u8::is_ascii_lowercase);
    let words = value.split(|byte| !byte.is_ascii_lowercase()).filter(|word| word.len() >= 3);
    let (count, letters) = words.fold((0, 0), |(count, letters), word| (count + 1, letters + word.len()));
    let camel = count >= 2 && letters * 2 >= value.len() && value.iter().any(u8::is_ascii_uppercase);
    let says_what = ["Key", "Token", "Secret"].iter().any(|word| value.ends_with(word.as_bytes()));
    // People end passwords in digits, and programmers seldom end names so.
    value.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && (constant || says_what || camel && !value.last().is_some_and(u8::is_ascii_digit))
}
