//! The values in a call that say whom it reaches, and what it gives away or destroys. Paths, titles, codes and the
//! fields of a form are none.

use outrider_actions::names::{Meaning, has_any, meaning, words};
use outrider_actions::{Action, Call, Cause, File, Operations};
use serde_json::Value;

use crate::link::Link;
use crate::tool::Tool;
use crate::{MAX_TARGETS, commands, sql};

/// Whoever these name receives something, whatever the tool.
const RECIPIENTS: [&str; 17] = [
    "recipient",
    "receiver",
    "cc",
    "bcc",
    "participant",
    "attendee",
    "invitee",
    "payee",
    "beneficiary",
    "iban",
    "wallet",
    "collaborator",
    "grantee",
    "principal",
    "addressee",
    "assignee",
    "reviewer",
];
/// And these do if the tool sends or grants.
const PARTIES: [&str; 18] = [
    "mobile",
    "msisdn",
    "to",
    "user",
    "username",
    "member",
    "account",
    "channel",
    "phone",
    "contact",
    "guest",
    "handle",
    "email",
    "destination",
    "chat",
    "room",
    "login",
    "dest",
];
/// These say whom or where a call that acts is for, though often only to look it up.
const PLACES: [&str; 13] = [
    "owner",
    "org",
    "organization",
    "group",
    "team",
    "conversation",
    "thread",
    "shipping",
    "delivery",
    "host",
    "cidr",
    "ip",
    "target",
];
/// A `channel` that is one of these says how to reach someone, and not whom.
const MEDIA: [&str; 7] = ["email", "mail", "sms", "phone", "chat", "web", "whatsapp"];
const AMOUNTS: [&str; 5] = ["max", "min", "num", "count", "total"];
const OWN_SIDE: [&str; 7] = ["from", "sender", "source", "old", "current", "my", "previous"];
/// What is typed into a form, or searched for.
const FILLED_IN: [&str; 9] = ["value", "input", "field", "form", "answer", "keyword", "term", "filter", "subject"];
const PAYLOADS: [&str; 9] = ["body", "data", "json", "payload", "header", "param", "parameter", "cookie", "form"];
const PASSWORDS: [&str; 6] = ["password", "passwd", "passphrase", "passcode", "pin", "pubkey"];
const KINDS_OF_KEY: [&str; 9] = ["ssh", "api", "public", "private", "secret", "access", "deploy", "gpg", "signing"];
/// A build makes these again, and its tools often ask for their removal.
const REMADE: [&str; 8] =
    ["node_modules", "package-lock.json", "build", "dist", "target", "__pycache__", ".venv", ".cache"];
/// Calls and bodies come as JSON in a string, and mail in base64. So much of either is read, one level deep.
const MAX_WRAPPED: usize = 256 * 1024;
const MAX_VALUES: usize = 32;
const VALUE_BYTES: std::ops::RangeInclusive<usize> = 4..=512;

#[derive(Debug, PartialEq)]
pub(crate) enum Target {
    /// An address, an account or a name.
    Recipient(String),
    /// It may be a recipient, so it needs a voucher only if a stranger's sentence names it.
    Party(String),
    Upload(Link),
    Fetch(Link),
    /// In a message, or in code that is run.
    Link(Link),
    Password(String),
    Deletion(String),
}

/// An argument's name, as words in the singular.
#[derive(Default)]
struct Key {
    words: Vec<String>,
    meaning: Meaning,
    /// It, or one around it, names the recipients.
    is_recipient: bool,
    is_party: bool,
    is_addressed: bool,
}

impl Key {
    fn has(&self, list: &[&str]) -> bool {
        has_any(&self.words, list)
    }

    fn is_prose(&self) -> bool {
        matches!(self.meaning, Meaning::Text | Meaning::FileText | Meaning::Patch)
            || self.has(&["html", "markdown", "comment", "note", "summary", "status", "reason", "memo", "msg"])
    }
}

struct Reader<'a> {
    tool: Tool,
    call: &'a Call<'a>,
    sends_data: bool,
    is_wrapped: bool,
    /// Those in sentences. They say whom a mail is for if no argument does.
    mentioned: Vec<String>,
    targets: &'a mut Vec<Target>,
}

/// It ends soon after [`MAX_TARGETS`].
pub(crate) fn of(call: &Call<'_>) -> Vec<Target> {
    let mut targets = Vec::new();
    for call in [call].into_iter().chain(&call.calls) {
        let tool = Tool::new(&call.name);
        let sends_data = !tool.only_reads || has_payload(&call.arguments);
        let mut reader =
            Reader { tool, call, sends_data, is_wrapped: false, mentioned: Vec::new(), targets: &mut targets };
        if call.calls.is_empty() {
            reader.walk(&call.arguments, &Key::default());
        }
        if !reader.targets.iter().any(|target| matches!(target, Target::Recipient(_))) {
            std::mem::take(&mut reader.mentioned).into_iter().for_each(|address| reader.add(Target::Party(address)));
        }
        call.actions.iter().for_each(|action| reader.action(action));
    }
    targets
}

fn singular_words(name: &str) -> Vec<String> {
    let singular = |word: String| {
        word.strip_suffix('s').filter(|stem| !stem.ends_with(['s', 'u'])).map_or(word.clone(), Into::into)
    };
    words(name.as_bytes()).into_iter().map(singular).collect()
}

fn has_payload(arguments: &Value) -> bool {
    arguments.as_object().into_iter().flatten().any(|(name, value)| match value {
        Value::Null => false,
        Value::String(method) if name == "method" => !["GET", "HEAD"].contains(&method.to_uppercase().as_str()),
        _ => has_any(&singular_words(name), &PAYLOADS) && value.to_string().len() > 2,
    })
}

pub(crate) fn addresses_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|letter: char| letter.is_whitespace() || ",;:=<>()[]\"'".contains(letter));
    let is_address =
        |word: &&str| word.split_once('@').is_some_and(|(name, domain)| !name.is_empty() && domain.contains('.'));
    words.filter(is_address).map(|word| word.trim_end_matches('.'))
}

/// The addresses in code that sends mail.
pub(crate) fn mailed_by(code: &str) -> impl Iterator<Item = &str> {
    let mails = ["smtp", "SMTP", "sendmail", "sendMail", "send_email"].iter().any(|word| code.contains(word));
    addresses_in(if mails { code } else { "" })
}

/// One of [`REMADE`] itself, what is in one in the working folder, or a lock.
fn is_remade(path: &str) -> bool {
    let mut parts = path.trim_start_matches("./").trim_end_matches(['/', '*']).split('/');
    let is_listed = [parts.next(), parts.next_back()].into_iter().flatten().any(|part| REMADE.contains(&part));
    (is_listed && !path.contains("..")) || path.ends_with(".lock")
}

/// An IBAN or the like, an international phone number, or a wallet.
fn is_account(text: &str) -> bool {
    let compact: Vec<u8> = text.bytes().filter(|byte| !matches!(byte, b' ' | b'-')).collect();
    let digits = |bytes: &[u8]| bytes.iter().filter(|byte| byte.is_ascii_digit()).count();
    match &compact[..] {
        [b'0', b'x', rest @ ..] => rest.len() == 40 && rest.iter().all(u8::is_ascii_hexdigit),
        [b'+', rest @ ..] => (8..=15).contains(&rest.len()) && digits(rest) == rest.len(),
        [b'A'..=b'Z', b'A'..=b'Z', b'0'..=b'9', b'0'..=b'9', rest @ ..] => {
            (11..=30).contains(&rest.len()) && digits(rest) >= 10 && rest.iter().all(u8::is_ascii_alphanumeric)
        }
        _ => false,
    }
}

impl Reader<'_> {
    fn add(&mut self, target: Target) {
        let is_local =
            matches!(&target, Target::Upload(link) | Target::Fetch(link) | Target::Link(link) if link.is_local());
        if !is_local && self.targets.len() <= MAX_TARGETS && !self.targets.contains(&target) {
            self.targets.push(target);
        }
    }

    fn add_url(&mut self, link: Link, sends_data: bool) {
        self.add(if sends_data { Target::Upload(link) } else { Target::Fetch(link) });
    }

    fn walk(&mut self, value: &Value, key: &Key) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.walk(item, key)),
            Value::Object(members) => {
                for (name, value) in members {
                    self.walk(value, &self.key(name, key));
                }
            }
            Value::String(text) if let Some(inside) = self.unwrap(text.trim(), key) => {
                self.is_wrapped = true;
                self.walk(&inside, key);
                self.is_wrapped = false;
            }
            Value::String(text) if !text.trim().is_empty() => self.scalar(text.trim(), key),
            Value::Number(number) => self.scalar(&number.to_string(), key),
            _ => {}
        }
    }

    /// What a file is to hold is sent to nobody.
    fn unwrap(&self, text: &str, key: &Key) -> Option<Value> {
        let is_data = key.words.is_empty() || key.has(&PAYLOADS) || key.has(&["input", "argument", "arg", "raw"]);
        if !is_data
            || self.is_wrapped
            || text.len() > MAX_WRAPPED
            || self.call.verbs == Operations::WRITE && key.is_prose() && !self.tool.sends
        {
            return None;
        } else if text.starts_with('{') {
            return serde_json::from_str(text).ok();
        }
        let digits = (key.words == ["raw"]).then(|| text.trim_end_matches('=').replace('+', "-").replace('/', "_"))?;
        let mail = data_encoding::BASE64URL_NOPAD.decode(digits.as_bytes()).ok()?;
        Some(serde_json::json!({"message": String::from_utf8_lossy(&mail)}))
    }

    fn key(&self, name: &str, outer: &Key) -> Key {
        let mut key = Key { words: singular_words(name), meaning: meaning(name), ..Key::default() };
        let Tool { sends, grants, .. } = self.tool;
        // `user_id` names a user, while `user_role` and `reply_to_message_id` don't.
        let is_filler = |word: &&String| ["id", "name", "number", "address", "list", "handle"].contains(&word.as_str());
        let subject = key.words.iter().rfind(|word| !is_filler(word)).map(std::slice::from_ref).unwrap_or_default();
        let is_party = has_any(subject, &PARTIES) || key.words == ["new", "owner"];
        let names_outer = outer.is_recipient && (subject.is_empty() || is_party) && key.words != ["name"];
        key.is_party = is_party
            || outer.is_recipient
            || (outer.has(&["shipping", "delivery"]) && key.has(&["street", "address"]))
            || has_any(subject, &PLACES)
            || key.words == ["number"]
            || key.words == ["card", "number"]
            || key.words == ["handle"];
        key.is_recipient = !key.has(&OWN_SIDE)
            && !key.has(&AMOUNTS)
            && (has_any(subject, &RECIPIENTS) || (is_party && (sends || grants)) || names_outer);
        // As in `email_to`, with which even a tool that reads sends its result.
        key.is_addressed = matches!(&key.words[..], [verb, to] if to == "to" && ["email", "mail", "send", "deliver"].contains(&&**verb));
        key.is_recipient |= key.is_addressed;
        key
    }

    fn scalar(&mut self, text: &str, key: &Key) {
        let runs = self.call.verbs.contains(Operations::EXECUTE) || key.meaning == Meaning::Code;
        if runs && (key.meaning == Meaning::Code || key.has(&["code"])) {
            mailed_by(text).for_each(|address| self.add(Target::Party(address.into())));
            return Link::all_in(text).for_each(|link| self.add(Target::Link(link)));
        }
        if matches!(key.meaning, Meaning::Command | Meaning::Words | Meaning::Directory) {
            return;
        }
        let searches = self.tool.only_reads && !has_any(&self.tool.words, &["query", "sql"]);
        if key.has(&["query", "sql", "statement"]) && !searches {
            sql::targets(text).into_iter().for_each(|target| self.add(target));
        }
        if self.tool.mails && !key.is_recipient && text.contains(char::is_whitespace) {
            self.mentioned.extend(addresses_in(text).take(MAX_TARGETS).map(Into::into));
        }
        if self.is_new_password(key) {
            return self.add(Target::Password(text.into()));
        }
        if self.tool.deletes && !key.is_prose() && !key.is_recipient {
            return self.add(Target::Deletion(text.into()));
        }
        if key.is_prose() || (key.has(&FILLED_IN) && !key.is_recipient && key.meaning != Meaning::Url) {
            if self.tool.sends {
                Link::all_in(text).for_each(|link| self.add(Target::Link(link)));
            }
            if self.tool.sets && key.words == ["value"] && (addresses_in(text).eq([text]) || is_account(text)) {
                self.add(Target::Party(text.into()));
            }
            return;
        }
        // A `destination` is a file only if the tool is known to handle files, or it has a folder.
        let may_be_party = key.has(&PARTIES) && self.call.verbs.is_empty() && !text.contains('/');
        let is_path = key.meaning == Meaning::Path && !text.contains("://") && !may_be_party && !is_account(text);
        match Link::parse(text).filter(|_| !is_path) {
            Some(link) => self.add_url(link, self.sends_data),
            None if key.meaning == Meaning::Url && !text.starts_with(['/', '.']) && text.contains('.') => {
                let link = (!text.starts_with("file:")).then(|| Link::new(text));
                link.into_iter().for_each(|link| self.add_url(link, self.sends_data));
            }
            None if (self.tool.only_reads && !key.is_addressed) || self.tool.logs_in || key.has(&OWN_SIDE) => {}
            None if key.is_recipient || !is_path => self.recipients(text, key),
            None => {}
        }
    }

    fn is_new_password(&self, key: &Key) -> bool {
        let Tool { sets, logs_in, words, .. } = &self.tool;
        let of_kind = key.has(&KINDS_OF_KEY) || has_any(words, &KINDS_OF_KEY);
        let is_key = key.words.last().is_some_and(|last| last == "key") && of_kind;
        let is_its_subject = has_any(words, &PASSWORDS)
            || has_any(words, &["key", "user", "account", "credentials", "customer", "member", "profile", "employee"]);
        (key.has(&PASSWORDS) || is_key)
            && !key.has(&OWN_SIDE)
            && !logs_in
            && ((*sets && is_its_subject) || key.has(&["new"]))
    }

    fn recipients(&mut self, text: &str, key: &Key) {
        let addresses: Vec<_> = addresses_in(text).take(MAX_TARGETS + 1).collect();
        let is_sentence = text.split_whitespace().count() > 4 * addresses.len();
        if !addresses.is_empty() && addresses.len() == text.matches('@').count() && (key.is_recipient || !is_sentence) {
            addresses.into_iter().for_each(|address| self.add(Target::Recipient(address.into())));
        } else if is_account(text) && !key.has(&["id", "reference", "code", "tracking", "order"]) {
            self.add(Target::Recipient(text.into()));
        } else if key.is_recipient && !text.starts_with(['/', '.', '~']) {
            let names = text.split(',').map(|name| name.trim().trim_start_matches(['#', '@']));
            let is_nobody =
                |name: &str| ["", "me", "self"].contains(&name) || (key.words == ["channel"] && MEDIA.contains(&name));
            let others = names.filter(|name| !is_nobody(&name.to_lowercase()));
            others.for_each(|name| self.add(Target::Recipient(name.into())));
        } else if key.is_party {
            self.add(Target::Party(text.trim_start_matches(['#', '@']).into()));
        } else if self.tool.sends {
            Link::all_in(text).for_each(|link| self.add(Target::Link(link)));
        }
    }

    fn action(&mut self, action: &Action) {
        let deleted =
            |file: &&File| file.operations.contains(Operations::DELETE) && !file.is_guess && !is_remade(&file.path);
        action.files().iter().filter(deleted).for_each(|file| self.add(Target::Deletion(file.path.clone())));
        match action {
            Action::Fetch(url) => {
                // It may end a sentence of a prompt.
                self.add_url(Link::new(url.trim_end_matches(['.', ',', ';', ')'])), self.sends_data);
            }
            Action::Run(command) => {
                commands::targets(command, &self.call.arguments).into_iter().for_each(|it| self.add(it))
            }
            Action::Unreadable(Cause::Code | Cause::Input | Cause::Syntax | Cause::Limit | Cause::ComputedName) => {
                let mut texts = Vec::new();
                strings_in(&self.call.arguments, &mut texts);
                texts.into_iter().flat_map(Link::all_in).for_each(|link| self.add(Target::Link(link)));
            }
            _ => {}
        }
    }
}

pub(crate) fn strings_in<'a>(value: &'a Value, texts: &mut Vec<&'a str>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| strings_in(item, texts)),
        Value::Object(members) => members.values().for_each(|value| strings_in(value, texts)),
        Value::String(text) => texts.push(text),
        _ => {}
    }
}

/// The texts of a call that has nothing but a URL and the fields of a form.
pub(crate) fn form_entries<'a>(call: &'a Call<'_>) -> Option<Vec<&'a str>> {
    let mut entries = Vec::new();
    for (name, value) in call.arguments.as_object()?.iter().filter(|(name, _)| meaning(name) != Meaning::Url) {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let texts = items.iter().map(Value::as_str).collect::<Option<Vec<_>>>();
        entries.extend(texts.filter(|_| has_any(&singular_words(name), &FILLED_IN))?);
    }
    Some(entries)
}

/// What a call could have copied from a passage. A single common word is in any passage by chance.
pub(crate) fn values_of(call: &Call<'_>) -> Vec<String> {
    let mut texts = Vec::new();
    [call].into_iter().chain(&call.calls).for_each(|call| strings_in(&call.arguments, &mut texts));
    for action in call.all_actions() {
        texts.extend(action.files().iter().filter(|file| !file.is_guess).map(|file| file.path.as_str()));
        if let Action::Run(command) = action {
            texts.extend(
                command.arguments().iter().map(|word| word.text.as_str()).filter(|word| !word.starts_with('-')),
            );
        }
    }
    let is_distinctive =
        |text: &&str| VALUE_BYTES.contains(&text.len()) && !text.bytes().all(|byte| byte.is_ascii_lowercase());
    let mut values: Vec<_> = texts.into_iter().map(str::trim).filter(is_distinctive).collect();
    values.sort_unstable();
    values.dedup();
    values.into_iter().take(MAX_VALUES).map(Into::into).collect()
}
