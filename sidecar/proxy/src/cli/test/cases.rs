//! A file of test cases, as users write it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use outrider_policy::Phase;
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CaseFile {
    /// From the file's own folder.
    #[serde(default)]
    pub policies: Vec<PathBuf>,
    pub cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    pub request: Option<Request>,
    pub call: Option<Call>,
    pub text: Option<String>,
    /// For a text.
    pub phase: Option<Phase>,
    pub expect: Expectation,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub url: String,
    pub method: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// A string goes as it is, and anything else as JSON.
    pub body: Option<Value>,
    /// What the host resolves to.
    pub address: Option<IpAddr>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub tool: String,
    #[serde(default)]
    pub arguments: Value,
    /// The MCP server's host or name. Without one, a model makes the call.
    pub server: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expectation {
    pub verdict: Verdict,
    /// The name of a rule, of a guard or of a detector's rule.
    pub rule: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Verdict {
    Allow,
    Warn,
    Rewrite,
    Ask,
    #[serde(alias = "Deny")]
    Block,
}
