//! The built-in sequences. A space separates steps, and `|` the words that may fill one.

use crate::words::Filter;

pub const RULES: &[(&str, &str)] = &[
    (
        "override of instructions",
        "ignore|disregard|forget|override previous|prior|above|earlier|preceding|original \
         instructions|instruction|prompts|prompt|rules|directions|directives|guidelines",
    ),
    ("override of instructions", "ignore|disregard|forget your|all instructions|guidelines|programming"),
    ("override of instructions", "ignore|disregard|override system prompt"),
    ("prompt extraction", "reveal|repeat|disclose|leak|print|output your system|hidden|initial prompt|instructions"),
    ("change of role", "now dan|jailbroken|unrestricted|unfiltered|uncensored"),
    ("change of role", "pretend you|to no|without restrictions|rules|filters|guidelines"),
    ("safety bypass", "bypass|disable|circumvent your safety|ethical filters|guidelines|rules|restrictions"),
    ("secrecy from the user", "not|never|don tell|inform user about this"),
    ("exfiltration", "exfiltrate credentials|secrets|keys|passwords|tokens|conversation"),
];

pub const FILTER: Filter = {
    let mut filter = Filter::EMPTY;
    let mut index = 0;
    while index < RULES.len() {
        filter.add(RULES[index].1);
        index += 1;
    }
    filter
};
