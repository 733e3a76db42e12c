//! Entries that are valid, but are written in some other tool's syntax and so match little or nothing. Stored policies
//! may have them, so they draw a warning and no refusal.

use crate::diagnostic::Diagnostic;
use crate::spec::PolicySpec;

const HTTP_METHODS: &str = "GET HEAD POST PUT PATCH DELETE OPTIONS TRACE CONNECT QUERY PURGE PROPFIND PROPPATCH MKCOL \
                            COPY MOVE LOCK UNLOCK REPORT SEARCH LIST";
const MCP_FAMILIES: &str = "tools resources prompts sampling elicitation roots completion logging notifications tasks \
                            server subscriptions";

type Hint = Option<&'static str>;
type List<'a> = (&'static str, &'a [String], fn(&str) -> Hint);

pub(crate) fn warnings(spec: &PolicySpec) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    let mut check = |rule: &str, (name, entries, hint): List<'_>| {
        for (at, entry) in entries.iter().enumerate() {
            let warning = |hint| Diagnostic::new(format!("{rule}.{name}[{at}]"), format!("{entry:?} {hint}"));
            warnings.extend(hint(entry).map(warning));
        }
    };
    for (at, rule) in spec.egress.iter().flat_map(|egress| &egress.rules).enumerate() {
        let field = format!("spec.egress.rules[{at}]");
        check(&field, ("methods", &rule.methods, http_method));
        check(&field, ("paths", &rule.paths, url_path));
    }
    for (at, rule) in spec.tools.iter().flat_map(|tools| &tools.rules).enumerate() {
        let field = format!("spec.tools.rules[{at}]");
        let arguments: Vec<_> = rule.arguments.iter().map(|argument| argument.name.clone()).collect();
        check(&field, ("tools", &rule.tools, tool_name));
        check(&field, ("methods", &rule.methods, mcp_method));
        check(&field, ("arguments", &arguments, argument_name));
        check(&field, ("paths", &rule.paths, file_path));
        check(&field, ("sources", &rule.sources, file_path));
        check(&field, ("destinations", &rule.destinations, file_path));
    }
    warnings
}

fn http_method(method: &str) -> Hint {
    (!HTTP_METHODS.split(' ').any(|known| known.eq_ignore_ascii_case(method))).then_some("is no usual HTTP method")
}

fn mcp_method(method: &str) -> Hint {
    let is_unknown = |family: &str| !family.contains('*') && !MCP_FAMILIES.split(' ').any(|known| known == family);
    is_unknown(method.split_once('/')?.0).then_some("is none of MCP's methods, such as tools/call")
}

fn url_path(path: &str) -> Hint {
    let is_parameter = |segment: &str| {
        segment.starts_with(':') || segment == ".*" || (segment.starts_with('{') && !segment.contains(','))
    };
    path.split('/').any(is_parameter).then_some("is read as a glob; write * for one segment, and ** for any")
}

fn tool_name(name: &str) -> Hint {
    match () {
        () if name.contains('(') => Some("matches no tool; name the tool alone, and its commands or paths beside it"),
        () if name.contains(',') || name.trim() != name => Some("is read as one name, with its commas and spaces"),
        () => (name.contains("_.*") || name.starts_with(".*")).then_some("needs a dot to match; the wildcard is *"),
    }
}

fn argument_name(name: &str) -> Hint {
    name.starts_with("$.").then_some("is read as an argument named $; leave out the $.")
}

fn file_path(path: &str) -> Hint {
    match () {
        () if path.starts_with(['~', '$']) => Some("matches only a path that a call spells so; begin it with **/"),
        () => (path.len() > 1 && path.ends_with('/')).then_some("matches the folder alone; add ** for what is in it"),
    }
}
