//! Tools that a provider runs itself. Their traffic never passes us, so the egress rules are applied to the request that
//! offers them: a remote server must be one that the agent could call, and a search or a fetch is narrowed.

use foldhash::HashSet;
use outrider_policy::{Destination, Effect, Host, Meters, RequestLine, Ruling};

use super::definitions::record_hiding;
use crate::edit::Edit;
use crate::json::{NodeId, Value, remove_members, set_member};
use crate::protocol::shape::{Form, Reach};
use crate::scan::Scan;
use crate::scope::Scope;
use crate::{Check, Finding};

/// Providers take no longer a list.
const MAX_DOMAINS: usize = 100;

pub fn confine_hosted_tools(scope: &Scope, scan: &mut Scan) {
    let refused: HashSet<_> = scan.found.refused.iter().map(|(at, _)| *at).collect();
    for (at, part) in scan.shape.parts.iter().enumerate().filter(|(at, _)| !refused.contains(at)) {
        let (Form::Hosted(_, reach), tool) = (&part.form, scan.body.root().at(NodeId(part.nodes.start))) else {
            continue;
        };
        let record = |ruling: &Ruling, reason: &str| {
            record_hiding(
                scope,
                &scan.shape,
                part.tool.as_deref().unwrap_or_default(),
                Finding::by(Check::Egress, &ruling.origin, reason),
            )
        };
        let (ruling, reason) = match reach {
            Reach::Server(url) => (
                objection(scope, &tool.at(*url).text().unwrap_or_default()),
                "the agent may not call this tool's server",
            ),
            Reach::Web(_) | Reach::Anywhere => {
                let Some((ruling, open)) = scope.engine.plan.egress.open_domains() else { continue };
                let mut edits = Vec::new();
                if let Reach::Web(holder) = reach
                    && narrow(tool, *holder, open, &mut edits)
                {
                    if !edits.is_empty()
                        && record(&ruling, "the provider's tool was narrowed to the allowed hosts").enforced
                    {
                        scan.edits.append(&mut edits);
                    }
                    continue;
                }
                (Some(ruling), "the provider's tool could reach any host")
            }
        };
        scan.found
            .refused
            .extend(ruling.map(|ruling| (at, record(&ruling, reason))).filter(|(_, finding)| finding.enforced));
    }
}

/// Nobody can be asked about a provider's request, so an Ask counts as a Deny.
fn objection(scope: &Scope, url: &str) -> Option<Ruling> {
    let (egress, url) = (&scope.engine.plan.egress, url.parse::<http::Uri>().ok());
    let Some((url, host)) = url.as_ref().and_then(|url| Some((url, Host::parse(url.host()?).ok()?))) else {
        return Some(egress.invalid_url());
    };
    let scheme = url.scheme_str().unwrap_or("https");
    let destination = Destination { host, port: url.port_u16().unwrap_or(if scheme == "http" { 80 } else { 443 }) };
    let line =
        RequestLine { scheme, method: "POST", target: url.path_and_query().map_or("/", |target| target.as_str()) };
    let decision = egress.request(&destination, line, &Meters::default(), scope.engine.host.now());
    decision
        .rulings
        .into_iter()
        .filter(|ruling| ruling.effect != Effect::Warn)
        .max_by_key(|ruling| ruling.origin.enforced)
}

/// An entry of a tool's own list may have a path.
fn is_within(entry: &str, domain: &str) -> bool {
    let host = entry.split('/').next().unwrap_or_default();
    host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// Leaves the tool only the domains that are `open`. False if there are none. The lists are in its member `holder`, if any.
fn narrow(tool: Value<'_>, holder: Option<&str>, mut open: Vec<String>, edits: &mut Vec<Edit>) -> bool {
    let lists = holder.map_or(tool, |name| tool.get(name));
    let list = |name| {
        lists
            .get(name)
            .elements()
            .filter_map(|entry| Some(entry.text()?.to_lowercase()))
            .take(MAX_DOMAINS)
            .collect::<Vec<_>>()
    };
    let (own, blocked) = (list("allowed_domains"), list("blocked_domains"));
    if !own.is_empty() {
        let kept: Vec<_> =
            own.iter().filter(|entry| open.iter().any(|domain| is_within(entry, domain))).cloned().collect();
        open.retain(|domain| !own.contains(domain) && own.iter().any(|entry| is_within(domain, entry)));
        open.splice(..0, kept);
    }
    // A provider takes only one of the two lists.
    open.retain(|domain| !blocked.iter().any(|entry| is_within(entry, domain) || is_within(domain, entry)));
    open.truncate(MAX_DOMAINS);
    let json = serde_json::Value::from(&open[..]).to_string();
    match holder {
        _ if open == own && lists.get("allowed_domains").elements().count() == own.len() => {}
        Some(name) => set_member(tool, name, &format!(r#"{{"allowed_domains":{json}}}"#), edits),
        None => {
            remove_members(tool, &["blocked_domains"], edits);
            set_member(tool, "allowed_domains", &json, edits);
        }
    }
    !open.is_empty()
}
