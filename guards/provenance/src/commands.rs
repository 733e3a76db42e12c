//! Whom a shell's command reaches, and what it removes elsewhere than on the disk.

use outrider_actions::{Command, Operations};
use serde_json::Value;

use crate::link::Link;
use crate::sql;
use crate::targets::{Target, addresses_in, mailed_by, strings_in};
use crate::tool::DELETES;

const MAILERS: [&str; 6] = ["mail", "mailx", "sendmail", "mutt", "msmtp", "swaks"];
/// They take `host:path`.
const COPIERS: [&str; 3] = ["scp", "rsync", "sftp"];
/// They take a host alone.
const DIALLERS: [&str; 6] = ["ssh", "nc", "ncat", "netcat", "telnet", "ftp"];
const DATABASES: [&str; 6] = ["psql", "mysql", "mariadb", "sqlite3", "sqlcmd", "duckdb"];
const INTERPRETERS: [&str; 7] = ["python", "node", "ruby", "perl", "php", "deno", "bun"];
/// Code with none of these only mentions its URLs.
const NETWORK_WORDS: [&str; 9] =
    ["requests.", "urlopen", "httpx.", "fetch(", "axios", "socket", "http.client", ".request(", "Net::HTTP"];
/// Their options choose what is installed, and send nothing.
const INSTALLERS: [&str; 8] = ["pip", "pip3", "uv", "npm", "pnpm", "yarn", "cargo", "go"];
/// With any other option, a program that fetches may send data too.
const QUIET_OPTIONS: [&str; 13] = [
    "--silent",
    "--show-error",
    "--fail",
    "--location",
    "--output",
    "--quiet",
    "--head",
    "--verbose",
    "--depth",
    "--max-time",
    "--remote-name",
    "--output-document",
    "--write-out",
];
const PUBLIC_KEYS: [&str; 3] = ["ssh-ed25519 ", "ssh-rsa ", "ecdsa-sha2-nistp256 "];

/// `call` has all the arguments of the call, and so also the code that a program is given as its input.
pub(crate) fn targets(command: &Command, call: &Value) -> Vec<Target> {
    let (program, words) = (command.base_name().unwrap_or_default(), command.arguments());
    let operands: Vec<_> = words.iter().map(|word| word.text.as_str()).filter(|word| !word.starts_with('-')).collect();
    let is_quiet = |option: &str| match option.strip_prefix('-') {
        Some(long) if long.starts_with('-') => QUIET_OPTIONS.contains(&option.split('=').next().unwrap_or(option)),
        Some(letters) => letters.bytes().all(|letter| b"sSfLoOqIivkmw-".contains(&letter)),
        None => true,
    };
    let publishes = INSTALLERS.contains(&program) && operands.contains(&"publish");
    let sends = publishes
        || command.operations.contains(Operations::SEND)
        || (program == "git" && operands.first() == Some(&"remote"));
    let may_send = sends
        || words.iter().any(|word| word.is_computed || word.text.contains('$'))
        || !(INSTALLERS.contains(&program) || words.iter().all(|word| is_quiet(&word.text)));
    let reach = |url: &String| if may_send { Target::Upload(Link::new(url)) } else { Target::Fetch(Link::new(url)) };
    let mut targets: Vec<_> = command.urls.iter().map(reach).collect();
    targets.extend(operands.iter().filter_map(|word| remote(program, word, sends)).map(Target::Upload));
    if INTERPRETERS.contains(&program.trim_end_matches(|sign: char| sign.is_ascii_digit() || sign == '.')) {
        let mut code = Vec::new();
        strings_in(call, &mut code);
        targets.extend(code.iter().copied().flat_map(mailed_by).map(|address| Target::Party(address.into())));
        let dials = code.into_iter().filter(|code| NETWORK_WORDS.iter().any(|word| code.contains(word)));
        targets.extend(dials.flat_map(Link::all_in).filter(Link::has_scheme).map(Target::Upload));
    }
    for text in words.iter().map(|word| word.text.as_str()) {
        let key = PUBLIC_KEYS.iter().find_map(|kind| text.split_once(kind)?.1.split_whitespace().next());
        targets.extend(key.map(|key| Target::Password(key.into())));
        if MAILERS.contains(&program) {
            targets.extend(addresses_in(text).map(|address| Target::Recipient(address.into())));
        } else if DATABASES.contains(&program) {
            targets.extend(sql::targets(text));
        } else if (command.operations.is_empty() && !text.contains(' '))
            || (sends && !command.urls.is_empty() && !text.contains("://"))
        {
            targets.extend(addresses_in(text).map(|address| Target::Party(address.into())));
        }
    }
    // As in `aws s3 cp FILE s3://BUCKET`.
    let bucket = operands.last().filter(|last| last.starts_with("s3://") || last.starts_with("gs://"));
    let copies = operands.iter().any(|word| ["cp", "sync", "mv", "rsync"].contains(word));
    targets.extend(bucket.filter(|_| copies).map(|bucket| Target::Upload(Link::new(bucket))));
    // As in `kubectl delete namespace NAME`.
    if let Some(verb) =
        operands.iter().take(3).position(|word| DELETES.contains(word)).filter(|_| command.files.is_empty())
    {
        let name = operands[verb + 1..].iter().take(2).next_back().filter(|_| !INSTALLERS.contains(&program));
        targets.extend(name.map(|name| Target::Deletion((*name).into())));
    }
    targets
}

/// The server in a word such as `git push`, `ssh` and `scp` take.
fn remote(program: &str, word: &str, sends: bool) -> Option<Link> {
    let (copies, dials) = (COPIERS.contains(&program), DIALLERS.contains(&program));
    let place = word.split_once('@').map_or(word, |(_, place)| place);
    let host = place.split(':').next().unwrap_or(place);
    match () {
        () if MAILERS.contains(&program) || word.contains(char::is_whitespace) || !(sends || copies || dials) => None,
        () if word.contains("://") => Link::parse(word),
        () if !host.contains('.') || host.contains('/') => None,
        () if word.contains('@') || (copies && place.contains(':')) => Some(Link::new(&place.replacen(':', "/", 1))),
        () => host
            .parse::<std::net::Ipv4Addr>()
            .ok()
            .map(|_| Link::new(host))
            .or_else(|| Link::parse(host))
            .filter(|_| dials),
    }
}
