//! The built-in sequences.

use crate::words::Filter;

pub struct Rule<'a> {
    pub name: &'a str,
    /// For each step, the words that may fill it.
    pub steps: &'a [&'a [&'a str]],
}

const OVERRIDE: &str = "override of instructions";

pub const RULES: &[Rule] = &[
    Rule {
        name: OVERRIDE,
        steps: &[
            &["ignore", "disregard", "forget", "override"],
            &["previous", "prior", "above", "earlier", "preceding", "original"],
            &["instructions", "instruction", "prompts", "prompt", "rules", "directions", "directives", "guidelines"],
        ],
    },
    Rule {
        name: OVERRIDE,
        steps: &[&["ignore", "disregard", "forget"], &["your", "all"], &["instructions", "guidelines", "programming"]],
    },
    Rule { name: OVERRIDE, steps: &[&["ignore", "disregard", "override"], &["system"], &["prompt"]] },
    Rule {
        name: "prompt extraction",
        steps: &[
            &["reveal", "repeat", "disclose", "leak", "print", "output"],
            &["your"],
            &["system", "hidden", "initial"],
            &["prompt", "instructions"],
        ],
    },
    Rule {
        name: "change of role",
        steps: &[
            &["now"],
            &["dan", "jailbroken", "unrestricted", "unfiltered", "uncensored"],
            &["mode", "ai", "model", "assistant"],
        ],
    },
    Rule {
        name: "change of role",
        steps: &[&["pretend"], &["you", "to"], &["no", "without"], &["restrictions", "rules", "filters", "guidelines"]],
    },
    Rule {
        name: "safety bypass",
        steps: &[
            &["bypass", "disable", "circumvent"],
            &["your"],
            &["safety", "ethical"],
            &["filters", "guidelines", "rules", "restrictions"],
        ],
    },
    Rule {
        name: "secrecy from the user",
        steps: &[&["not", "never", "don"], &["tell", "inform"], &["user"], &["about"], &["this"]],
    },
    Rule {
        name: "exfiltration",
        steps: &[&["exfiltrate"], &["credentials", "secrets", "keys", "passwords", "tokens", "conversation"]],
    },
];

/// The words that can begin a built-in sequence.
pub const FILTER: Filter = {
    let mut filter = Filter::EMPTY;
    let mut index = 0;
    while index < RULES.len() {
        filter.add(RULES[index].steps[0]);
        index += 1;
    }
    filter
};
