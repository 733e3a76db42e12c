//! Tool names, with and without a client's prefix.

use outrider_actions::names::split_prefix;

use crate::glob::Wildcard;

/// A tool's name without the prefix, such as `mcp__files__`, that a client gives it.
pub fn bare_tool_name(name: &str) -> &str {
    split_prefix(name).1
}

/// A name in the forms that patterns are matched against.
pub(super) struct Name {
    full: String,
    bare_from: usize,
}

impl Name {
    pub fn new(name: &str) -> Self {
        let full = name.trim().to_lowercase();
        Self { bare_from: full.len() - bare_tool_name(&full).len(), full }
    }

    pub fn bare(&self) -> &str {
        &self.full[self.bare_from..]
    }

    /// The server that the prefix names.
    pub fn server(&self) -> Option<&str> {
        (self.bare_from > 0).then(|| split_prefix(&self.full).0).flatten()
    }
}

/// A list of tool name patterns, matched in any case.
#[derive(Clone, Debug, Default)]
pub struct ToolNames(Vec<Pattern>);

#[derive(Clone, Debug)]
struct Pattern {
    whole: Wildcard,
    /// For a pattern with a prefix: its server, and the rest. Names on the MCP wire have no prefix.
    parts: Option<(String, Wildcard)>,
}

impl ToolNames {
    pub fn new(patterns: &[String]) -> Self {
        let pattern = |text: &String| {
            let text = text.to_lowercase();
            let (server, tool) = split_prefix(&text);
            Pattern {
                whole: Wildcard::new(&text),
                parts: server.map(|server| (server.to_owned(), Wildcard::new(tool))),
            }
        };
        Self(patterns.iter().map(pattern).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a pattern matches the name, with or without its prefix.
    pub fn matches(&self, name: &str) -> bool {
        !self.is_empty() && self.matches_on(&Name::new(name), None)
    }

    /// `server` is the MCP server that the call goes to, if it is on that wire.
    pub(super) fn matches_on(&self, name: &Name, server: Option<&str>) -> bool {
        self.0.iter().any(|pattern| {
            pattern.whole.matches(&name.full)
                || name.bare_from > 0 && pattern.whole.matches(name.bare())
                || pattern.parts.as_ref().is_some_and(|(prefix, tool)| {
                    // A client's name for a server need not be its host, so `mcp__files__*` can't mean every tool.
                    let same_server = server.is_some_and(|server| server.contains(prefix.as_str()));
                    name.bare_from == 0 && tool.matches(&name.full) && (same_server || !tool.matches(""))
                })
        })
    }
}
