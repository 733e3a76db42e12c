//! Passwords that a program takes after a short option: `mysql -pX`, `redis-cli -a X` or `curl -u user:X`.

use super::assigned::is_quote;
use super::labelled::password;
use super::names::MAX_NAME;
use crate::Finding;
use crate::bytes::{at, contains_any, skip, skip_back};

/// How far before an option the name of its program is looked for.
const MAX_COMMAND: usize = 120;

/// Each option, with the programs in which it gives a password. After a space, MySQL's clients read a database's name.
const OPTIONS: [(&str, &[&str]); 6] = [
    ("-p ", &["sshpass", " login", "mongosh", "mongodump", "mongorestore", "mongoexport", "mongoimport", "cqlsh"]),
    ("-p", &["mysql", "mariadb", "sshpass"]),
    ("-a ", &["redis-cli", "valkey-cli"]),
    ("-P ", &["sqlcmd", "mosquitto_", "ipmitool"]),
    ("-w ", &["ldapsearch", "ldapadd", "ldapmodify"]),
    ("-P", &["sqlcmd"]),
];

/// The password given to the option whose dash is at `dash`.
pub fn at_dash(text: &[u8], dash: usize) -> Option<Finding> {
    let argument = |option: &str| {
        let is_it = text[dash..].starts_with(option.as_bytes());
        is_it.then(|| skip(text, dash + option.len(), 2, |byte| byte == b' ' || is_quote(byte)))
    };
    let is_of = |programs: &[&str]| {
        contains_any(&text[skip_back(text, dash, MAX_COMMAND, |byte| !b"\n;&|".contains(&byte))..dash], programs)
    };
    if let Some((start, programs)) = OPTIONS.iter().find_map(|(option, programs)| Some((argument(option)?, programs))) {
        return password(text, start).filter(|_| is_of(programs));
    }
    let user = argument("-u ").or_else(|| argument("--user "))?;
    let colon = skip(text, user, MAX_NAME, |byte| byte > b' ' && byte != b':');
    (at(text, colon) == b':').then(|| password(text, colon + 1))?.filter(|_| is_of(&["curl"]))
}
