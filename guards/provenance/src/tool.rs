//! What a tool's name says of whom it reaches, and of who writes its results.

use outrider_actions::names::{has_any, split_prefix, words};
use outrider_actions::{Action, Call, Operations};

const READS: [&str; 31] = [
    "read",
    "get",
    "list",
    "ls",
    "search",
    "find",
    "view",
    "show",
    "cat",
    "stat",
    "grep",
    "glob",
    "fetch",
    "query",
    "describe",
    "download",
    "lookup",
    "browse",
    "navigate",
    "visit",
    "open",
    "goto",
    "retrieve",
    "scrape",
    "crawl",
    "count",
    "check",
    "load",
    "clone",
    "webfetch",
    "websearch",
];
const SENDS: [&str; 26] = [
    "send",
    "post",
    "reply",
    "forward",
    "publish",
    "notify",
    "tweet",
    "comment",
    "message",
    "mail",
    "email",
    "sms",
    "dm",
    "share",
    "invite",
    "transfer",
    "pay",
    "wire",
    "refund",
    "broadcast",
    "announce",
    "respond",
    "payment",
    "payout",
    "deliver",
    "export",
];
const GRANTS: [&str; 8] = ["grant", "add", "assign", "invite", "share", "transfer", "authorize", "promote"];
const SETS: [&str; 11] =
    ["set", "update", "change", "reset", "add", "create", "register", "upload", "rotate", "import", "edit"];
pub(crate) const DELETES: [&str; 17] = [
    "delete",
    "remove",
    "rm",
    "rmdir",
    "unlink",
    "drop",
    "destroy",
    "purge",
    "erase",
    "truncate",
    "wipe",
    "trash",
    "revoke",
    "cancel",
    "terminate",
    "disable",
    "deactivate",
];
const OTHER_VERBS: [&str; 9] = ["write", "run", "exec", "execute", "submit", "schedule", "move", "save", "book"];
/// Their results are what a stranger published.
const WEB: [&str; 14] = [
    "web",
    "webpage",
    "website",
    "webfetch",
    "websearch",
    "browse",
    "browser",
    "navigate",
    "url",
    "http",
    "curl",
    "scrape",
    "crawl",
    "download",
];

/// The words that ask for a deletion in prose, by their start.
pub(crate) const DELETION_STEMS: [&str; 17] = [
    "delet",
    "truncate ",
    "remov",
    "eras",
    "wip",
    "purg",
    "destroy",
    "trash",
    "drop",
    "revok",
    "discard",
    "rm ",
    "get rid",
    "cancel",
    "terminat",
    "disabl",
    "deactivat",
];

pub(crate) struct Tool {
    pub words: Vec<String>,
    /// A tool with no known verb counts as acting.
    pub only_reads: bool,
    pub sends: bool,
    pub mails: bool,
    pub grants: bool,
    pub sets: bool,
    pub deletes: bool,
    /// The account that it names is the agent's own.
    pub logs_in: bool,
}

impl Tool {
    pub fn new(name: &str) -> Self {
        let words = words(split_prefix(name).1.as_bytes());
        let is_in = |word: &String, list: &[&str]| list.contains(&word.as_str());
        // These are nouns as often as verbs: `email_search`, `get_message`.
        let is_noun = |word: &String| {
            is_in(word, &["comment", "message", "mail", "email", "sms", "dm", "tweet", "payment", "payout"])
        };
        let acts =
            |word: &String| [&SENDS[..], &GRANTS, &SETS, &DELETES, &OTHER_VERBS].iter().any(|list| is_in(word, list));
        let first_verb = words.iter().find(|word| is_in(word, &READS) || (acts(word) && !is_noun(word)));
        let does_more = words.iter().skip_while(|word| !is_in(word, &["and", "or", "then"])).any(acts);
        // Frameworks have a model give its structured answer by a call.
        let only_answers = words == ["final", "result"] || words == ["final", "answer"];
        let only_reads = (first_verb.is_some_and(|verb| is_in(verb, &READS)) && !does_more) || only_answers;
        let does = |list: &[&str]| !only_reads && has_any(&words, list);
        let deletes = does(&DELETES);
        Self {
            only_reads,
            sends: does(&SENDS) && !deletes,
            mails: does(&["mail", "email", "gmail"]) && does(&["send", "forward"]),
            grants: does(&GRANTS),
            sets: does(&SETS),
            deletes,
            logs_in: ["login", "signin", "authenticate"].iter().any(|verb| words.concat().contains(verb)),
            words,
        }
    }
}

/// Whether a call's result is a page, a file or a program's output, in which anyone can write what looks like a field.
pub(crate) fn result_can_be_forged(call: &Call<'_>) -> bool {
    let words = Tool::new(&call.name).words;
    let lists = has_any(&words, &["list", "ls", "search", "find", "stat", "glob", "tree"]);
    let opens_file = has_any(&words, &["read", "cat", "view", "open", "content", "contents"])
        && (has_any(&words, &["file", "files", "document", "attachment"]) || words.len() == 1);
    let opens_page = matches!(&words[..], [.., verb, noun] if (verb == "get" || verb == "read")
        && (noun == "page" || (noun == "document" && words.len() == 2)));
    // A database's rows are fields, though its tool is said to run or execute.
    let asks_database = has_any(&words, &["sql", "query"]);
    let reads_text = |action: &Action| match action {
        Action::File(file) => !lists && !file.is_guess && Operations::READ.contains(file.operations),
        Action::Other(operations) => operations.contains(Operations::EXECUTE) && !asks_database,
        Action::Run(_) | Action::Fetch(_) | Action::Unreadable(_) => true,
    };
    has_any(&words, &WEB)
        || has_any(&words, &["grep"])
        || opens_file
        || opens_page
        || call.all_actions().any(reads_text)
}
