//! The headers that an MCP request carries over HTTP and has no need of over stdio.

use std::collections::HashMap;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
/// From revision 2026-07-28 on, each request states its version here, and headers mirror its body.
const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const MAX_TOOLS: usize = 4096;

#[derive(Default)]
pub struct Mirror {
    session: Option<HeaderValue>,
    version: Option<HeaderValue>,
    /// By tool: a JSON pointer into its arguments, and the header that its schema asks for.
    parameters: HashMap<String, Vec<(String, HeaderName)>>,
}

impl Mirror {
    pub fn has_session(&self) -> bool {
        self.session.is_some()
    }

    pub fn note_headers(&mut self, headers: &HeaderMap) {
        self.session = headers.get(SESSION).cloned().or(self.session.take());
    }

    /// Learns from the reply to `initialize` or `tools/list`.
    pub fn note_reply(&mut self, method: &str, reply: &[u8]) {
        if !matches!(method, "initialize" | "tools/list") {
            return;
        }
        let reply: Value = serde_json::from_slice(reply).unwrap_or_default();
        if let Some(version) = reply["result"]["protocolVersion"].as_str() {
            self.version = version.try_into().ok();
        }
        for tool in reply["result"]["tools"].as_array().into_iter().flatten() {
            let mut found = Vec::new();
            annotated(&tool["inputSchema"], "", &mut found);
            let name = tool["name"].as_str().unwrap_or_default();
            self.parameters.remove(name);
            if !found.is_empty() && self.parameters.len() < MAX_TOOLS {
                self.parameters.insert(name.to_owned(), found);
            }
        }
    }

    /// `message` is null for a request with no body.
    pub fn headers(&mut self, message: &Value) -> HeaderMap {
        let (method, params) = (message["method"].as_str(), &message["params"]);
        if method == Some("initialize") {
            self.session = None;
            self.version = None;
        }
        let mut headers = HeaderMap::new();
        if let (Some(version), Some(method)) = (params["_meta"][VERSION_KEY].as_str(), method) {
            self.version = version.try_into().ok();
            headers.extend(encoded(method).map(|value| (HeaderName::from_static("mcp-method"), value)));
            let name = params["name"].as_str().or(params["uri"].as_str()).or(params["taskId"].as_str());
            headers.extend(name.and_then(encoded).map(|value| (HeaderName::from_static("mcp-name"), value)));
            let parameters = name.filter(|_| method == "tools/call").and_then(|tool| self.parameters.get(tool));
            for (pointer, header) in parameters.into_iter().flatten() {
                let value = match params["arguments"].pointer(pointer) {
                    Some(Value::String(text)) => encoded(text),
                    Some(plain @ (Value::Number(_) | Value::Bool(_))) => encoded(&plain.to_string()),
                    _ => None,
                };
                headers.extend(value.map(|value| (header.clone(), value)));
            }
        }
        headers.extend(self.session.clone().map(|value| (SESSION, value)));
        headers.extend(self.version.clone().map(|value| (VERSION, value)));
        headers
    }
}

fn annotated(schema: &Value, at: &str, found: &mut Vec<(String, HeaderName)>) {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let pointer = format!("{at}/{}", name.replace('~', "~0").replace('/', "~1"));
        let header = property["x-mcp-header"].as_str().and_then(|name| format!("mcp-param-{name}").try_into().ok());
        annotated(property, &pointer, found);
        found.extend(header.map(|header| (pointer, header)));
    }
}

fn encoded(text: &str) -> Option<HeaderValue> {
    let plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text;
    if plain && !(text.starts_with("=?base64?") && text.ends_with("?=")) {
        return text.try_into().ok();
    }
    format!("=?base64?{}?=", data_encoding::BASE64.encode(text.as_bytes())).try_into().ok()
}
