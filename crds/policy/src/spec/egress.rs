//! The `egress` section: where a pod may connect.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, is_default};
use crate::units::Quantity;

/// Where the pod may connect.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EgressSpec {
    /// What happens to a destination that no rule matches. Allow, the default, covers public hosts and Services.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default_action: DefaultAccess,
    /// The rules. Their order does not matter: Deny beats Ask, and Ask beats Allow.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rules: Vec<EgressRule>,
    /// The longest path and query, in bytes. Default 16384.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_url_length: Option<u32>,
    /// What to do when a subdomain or a path segment looks like encoded data. Default Warn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub entropy: EntropyAction,
}

/// What happens to a destination that no rule matches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DefaultAccess {
    #[default]
    Allow,
    Deny,
}

/// What to do with a URL that looks like it carries encoded data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EntropyAction {
    Ignore,
    #[default]
    Warn,
    Block,
}

/// One egress rule. It matches when all of the conditions that it gives hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EgressRule {
    /// Names the rule in denials, audit records and metrics.
    pub name: String,
    /// Host names or addresses. `*.example.com` matches subdomains at any depth, and `*` every host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hosts: Vec<String>,
    /// Address ranges, such as 10.2.0.0/16. A destination matches by `hosts` or by `cidrs`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cidrs: Vec<String>,
    /// TCP ports. Omitted: all. Naming a port also allows protocols other than HTTP on it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: Vec<u16>,
    /// HTTP methods. Omitted: all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub methods: Vec<String>,
    /// Globs on the URL's path: `*` stays within a segment, and `**` crosses segments. Omitted: all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paths: Vec<String>,
    /// Only git's requests over HTTP, for these repositories and refs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub git: Option<GitMatch>,
    /// Allow, Deny, or Ask to hold each request until a person approves it.
    pub action: Access,
    /// Full (the default) ends TLS and scans. HostOnly passes bytes unscanned, for pinned and mutual-TLS hosts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inspect: Inspect,
    /// Denies matching requests beyond this rate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rate_limit: Option<RateLimit>,
    /// Denies matching requests once they have sent this much.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data_budget: Option<DataBudget>,
    /// When the rule stops applying, in RFC 3339 form.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires_at: Option<String>,
}

/// Conditions on git over HTTP.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GitMatch {
    /// Such as `acme/app` or `acme/*`, in any case and with no `.git`; `*` matches any text. Omitted: all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repositories: Vec<String>,
    /// The refs that a push changes, such as `refs/heads/agent/*`. Every ref needs an Allow, and any sets off a Deny
    /// or Ask. An Allow also lets the repository be fetched. Omitted: all, and fetches too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refs: Vec<String>,
}

/// How deeply allowed traffic is inspected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Inspect {
    #[default]
    Full,
    HostOnly,
}

/// A number of requests for each pod, refilled evenly over a period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RateLimit {
    /// How many requests the period allows.
    pub requests: u32,
    /// The period, such as 30s, 1m or 24h. Default 1m.
    #[serde(default, skip_serializing_if = "is_default")]
    pub per: Option<String>,
}

/// A number of outbound bytes for each pod, refilled evenly over a period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DataBudget {
    /// How many bytes of URLs and bodies the period allows, such as 500Ki or 10Mi.
    pub bytes: Quantity,
    /// The period, such as 30s, 1m or 24h. Default 1m.
    #[serde(default, skip_serializing_if = "is_default")]
    pub per: Option<String>,
}
