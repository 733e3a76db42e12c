//! Which parts of a pod's Secret are secret. Teams also keep hosts, names and certificates there, and whole files of
//! settings; watching for those would refuse the very requests that they are for.

use data_encoding::BASE64;

use crate::json::{Document, Kind};
use outrider_actions::names::{has_any, words};

/// The last word of a name that says that its value is secret, and of one that says that it is not.
const SECRET: [&str; 19] = [
    "password",
    "passwd",
    "pass",
    "pwd",
    "passphrase",
    "secret",
    "token",
    "key",
    "apikey",
    "auth",
    "authorization",
    "credential",
    "credentials",
    "pat",
    "pin",
    "salt",
    "seed",
    "cookie",
    "jwt",
];
const PUBLIC: [&str; 31] = [
    "type",
    "mode",
    "method",
    "scope",
    "id",
    "name",
    "user",
    "username",
    "email",
    "host",
    "hostname",
    "server",
    "address",
    "domain",
    "region",
    "bucket",
    "url",
    "uri",
    "endpoint",
    "account",
    "project",
    "tenant",
    "version",
    "model",
    "path",
    "file",
    "arn",
    "pub",
    "crt",
    "cert",
    "certificate",
];
/// These also count at the end of a longer word, as in `PGPASSWORD`.
const ENDINGS: [&str; 6] = ["password", "passwd", "pass", "pwd", "secret", "token"];
/// What stands between the fields of a line in any format.
const SEPARATORS: [char; 16] = [' ', '\t', '\r', '\n', ':', ';', ',', '=', '@', '"', '\'', '<', '>', '{', '}', '&'];
/// A key with such a name leaves it to the Secret's name to say what it is.
const NAMELESS: [&str; 3] = ["value", "data", "content"];
/// A run of small letters that is shorter than this is taken for a word.
const LONGEST_WORD: usize = 15;
/// From this length, a run of letters of one case is no name either.
const SHORTEST_RANDOM_RUN: usize = 20;
const MAX_DEPTH: usize = 64;

/// The values to watch for in one key of a Secret.
pub fn secret_parts(secret: &str, key: &str, value: &[u8]) -> Vec<Vec<u8>> {
    // What follows a space is our own note on the key.
    let key = key.split(' ').next().unwrap_or_default();
    let name = if NAMELESS.contains(&key.to_ascii_lowercase().as_str()) { secret } else { key };
    let mut parts = Vec::new();
    add(name.as_bytes(), value.trim_ascii(), true, &mut parts);
    parts.sort();
    parts.dedup();
    parts
}

fn add(name: &[u8], value: &[u8], may_be_file: bool, parts: &mut Vec<Vec<u8>>) {
    let Ok(text) = str::from_utf8(value) else { return parts.push(value.into()) };
    if let Some(document) = Document::parse(value, MAX_DEPTH).ok().filter(|it| may_be_file && it.nodes.len() > 1) {
        for (index, node) in document.nodes.iter().enumerate().filter(|(_, node)| node.kind == Kind::String) {
            add(document.key_of(node).0, document.value(index).bytes().unwrap_or_default().trim_ascii(), false, parts);
        }
    } else if text.starts_with("-----BEGIN ") || is_public_key(text) {
        parts.extend(private_keys(text).map(|key| key.as_bytes().into()));
    } else if let Some(settings) = settings(name, text).filter(|_| may_be_file) {
        settings.into_iter().for_each(|(name, value)| add(name.as_bytes(), value.as_bytes(), false, parts));
    } else if let Some((_, rest)) = text.split_once("://").filter(|_| !text.contains(char::is_whitespace)) {
        // The rest of a URL must reach its own server.
        let login = rest.rsplit_once('@').map(|(login, _)| login).filter(|login| !login.contains('?'));
        let in_query = rest.split(['?', '&', ';']).skip(1).filter_map(|pair| pair.split_once('='));
        let in_query = in_query.filter(|(name, _)| ENDINGS[..4].contains(&&*name.to_ascii_lowercase()));
        for (_, password) in login.and_then(|login| login.split_once(':')).into_iter().chain(in_query) {
            add(b"password", &percent_encoding::percent_decode_str(password).collect::<Vec<_>>(), false, parts);
        }
    } else {
        parts.extend(is_secret(name, text).then(|| value.into()));
        add_fields(name, text, parts);
    }
}

/// Finds the secrets in a line of any other format, such as `.pgpass`, `.netrc`, XML or a list of keys. A field is
/// named by the one before it.
fn add_fields(name: &[u8], text: &str, parts: &mut Vec<Vec<u8>>) {
    // Docker and HTTP keep a login as the base64 of `USER:PASSWORD`.
    let decoded = BASE64.decode(text.as_bytes()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    if let Some((_, password)) = decoded.as_ref().and_then(|login| login.split_once(':')) {
        parts.extend(is_secret(name, password).then(|| password.into()));
    }
    let is_named_public = words(name).last().is_some_and(|last| PUBLIC.contains(&last.as_str()));
    let mut before = "";
    for field in text.split(SEPARATORS).filter(|field| !field.is_empty() && field.len() < text.len()) {
        let is_named = words(before.as_bytes()).last().is_some_and(|last| is_secret_word(last));
        let is_url = field.starts_with("//");
        if !is_url
            && (is_named || !is_named_public)
            && is_secret(before.as_bytes(), field)
            && (is_named || is_random(field))
        {
            parts.push(field.into());
        }
        before = field;
    }
}

/// The blocks of a PEM text that are no certificate and no public key.
fn private_keys(pem: &str) -> impl Iterator<Item = &str> {
    pem.match_indices("-----BEGIN ").filter_map(|(start, opening)| {
        let label = pem[start + opening.len()..].split("-----").next().filter(|label| label.contains("PRIVATE KEY"))?;
        let closing = format!("-----END {label}-----");
        Some(&pem[start..pem[start..].find(&closing).map_or(pem.len(), |end| start + end + closing.len())])
    })
}

fn is_public_key(text: &str) -> bool {
    let is_kind = |word: &str| word.starts_with("ssh-") || word.starts_with("ecdsa-sha2-");
    text.lines().all(|line| line.split(' ').take(2).any(is_kind) && line.contains(" AAAA"))
}

/// The names and values in an `.env`, INI or YAML file, or in a connection string such as `Server=db;Password=...`.
fn settings<'a>(file: &[u8], text: &'a str) -> Option<Vec<(&'a str, &'a str)>> {
    let lines = text.split(if text.contains('\n') { '\n' } else { ';' }).map(str::trim);
    let lines: Vec<_> = lines.filter(|line| !line.is_empty() && !line.starts_with(['#', '['])).collect();
    let setting = |line: &str| {
        let at = line.find(['=', ':'])?;
        let name = line[..at].trim_start_matches("export ").trim_start_matches("- ").trim();
        let is_name =
            name.len() <= 64 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-. /".contains(&byte));
        // Base64 ends in the same sign.
        let is_padding = line[at..].bytes().all(|byte| byte == b'=');
        (is_name && !is_padding && !line[at..].starts_with("://")).then_some(at)
    };
    let named = lines.iter().filter(|line| setting(line).is_some()).count();
    let split = |line: &'a str| match setting(line) {
        Some(at) => (line[..at].trim(), unquoted(line[at + 1..].trim())),
        None => ("", line),
    };
    // One line with a colon in it may as well be a password.
    let least = if text.contains('\n') || !is_secret(file, "-") { 1 } else { 2 };
    (named >= least && 2 * named > lines.len()).then(|| lines.into_iter().map(split).collect())
}

/// A setting's value without its quotes and its comment.
fn unquoted(value: &str) -> &str {
    let quoted = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.rsplit_once(quote));
    quoted.or_else(|| value.split_once(" #")).map_or(value, |(value, _)| value).trim_end().trim_end_matches(',')
}

fn is_secret_word(word: &str) -> bool {
    SECRET.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending))
}

fn is_secret(name: &[u8], value: &str) -> bool {
    let words = words(name);
    let last = words.last().map_or("", String::as_str);
    let is_word = value.len() <= LONGEST_WORD && value.bytes().skip(1).all(|byte| byte.is_ascii_lowercase());
    if is_word
        || is_host(value)
        || is_path(value)
        || (PUBLIC.contains(&last) && !words.ends_with(&["secret".into(), "id".into()]))
        || has_any(&words, &["public", "publishable"])
    {
        return false;
    }
    words.iter().any(|word| is_secret_word(word)) || value.lines().any(is_random)
}

fn is_path(value: &str) -> bool {
    let has_ending = value.rsplit_once('.').is_some_and(|(_, ending)| (2..=4).contains(&ending.len()));
    has_ending && value.contains('/') && !value.split(['/', '.']).any(is_random)
}

fn is_host(value: &str) -> bool {
    let host = value.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(value, |(host, _)| host);
    let is_name =
        host.contains('.') && host.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-'));
    let is_private = [".svc", ".local", ".internal", ".example", ".test"].iter().any(|ending| host.ends_with(ending));
    host.parse::<std::net::IpAddr>().is_ok()
        || (is_name && (is_private || psl::suffix(host.as_bytes()).is_some_and(|suffix| suffix.is_known())))
}

/// Whether digits and capitals turn up inside its words, or its one word goes on, unlike names, versions and paths.
fn is_random(value: &str) -> bool {
    let (bytes, class) = (value.trim().as_bytes(), |byte: u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase()));
    let changes = |pair: &&[u8]| {
        let is_capitalised = pair[0].is_ascii_uppercase() && pair[1].is_ascii_lowercase();
        pair.iter().all(u8::is_ascii_alphanumeric) && class(pair[0]) != class(pair[1]) && !is_capitalised
    };
    let has_digit = bytes.iter().any(u8::is_ascii_digit);
    let is_hex = bytes.len() >= 24 && bytes.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-');
    let is_mixed =
        bytes.len() >= if has_digit { 10 } else { 24 } && 5 * bytes.windows(2).filter(changes).count() >= bytes.len();
    let is_one_run = bytes.len() >= SHORTEST_RANDOM_RUN
        && (bytes.iter().all(u8::is_ascii_lowercase) || bytes.iter().all(u8::is_ascii_uppercase));
    !bytes.contains(&b' ') && (is_hex || is_mixed || is_one_run)
}
