//! Announces new approvals to a chat webhook. A failure is logged, and the call goes on waiting.

use std::time::Duration;

use http::{Request, Uri, header};
use kube::ResourceExt;
use outrider_api::ToolApproval;
use outrider_control::display::abridge;
use outrider_telemetry::{Client, ClientOptions};
use serde_json::{Value, json};

/// With the rest of the message, this stays under the 4,000 characters at which chat services cut or split one.
const MAX_ARGUMENTS_BYTES: usize = 2500;
const MAX_ACTIONS_BYTES: usize = 700;

pub struct Chat {
    client: Client,
    url: Uri,
}

impl Chat {
    pub fn new(url: &str) -> Result<Self, String> {
        // The URL is a credential, so no message repeats it.
        let url = url.trim().parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let url = url.ok_or("OUTRIDER_APPROVAL_WEBHOOK is not an http or https URL")?;
        let client = Client::new(ClientOptions { public_roots: true, ..Default::default() });
        Ok(Self { client: client.map_err(|error| error.to_string())?, url })
    }

    pub fn announce(&self, approval: &ToolApproval) {
        let request = Request::post(&self.url).header(header::CONTENT_TYPE, "application/json");
        let Ok(request) = request.body(message(approval).to_string().into()) else { return };
        let (client, name) = (self.client.clone(), approval.name_any());
        tokio::spawn(async move {
            let problem = match tokio::time::timeout(Duration::from_secs(15), client.send(request)).await {
                Ok(Ok(response)) if response.status().is_success() => return,
                Ok(Ok(response)) => response.status().to_string(),
                Ok(Err(error)) => error.to_string(),
                Err(_) => "no answer in 15 s".to_owned(),
            };
            tracing::warn!(approval = name, problem, "the chat webhook failed");
        });
    }
}

/// `text` suits Slack, Mattermost and Google Chat. What the agent wrote stays inside a code block, and cannot
/// close it, link or mention.
fn message(approval: &ToolApproval) -> Value {
    let (spec, name, namespace) = (&approval.spec, approval.name_any(), approval.namespace().unwrap_or_default());
    let shown = abridge(&spec.arguments, MAX_ARGUMENTS_BYTES);
    let read = format!("`kubectl outrider approvals -n {namespace}`");
    let note = match &shown {
        None => format!("The arguments are too many to show here. Read them first: {read}\n"),
        Some(shown) if shown.truncated => format!("Long values are cut. For more of them: {read}\n"),
        Some(_) if spec.truncated => "Long values are cut.\n".to_owned(),
        Some(_) => String::new(),
    };
    let call = format!("{} on {}: {}", spec.tool, spec.server, shown.map(|shown| shown.json).unwrap_or_default());
    let call = actions(&spec.actions) + &call;
    let call = call.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('`', "\\u0060");
    let text = format!(
        "Pod {namespace}/{} waits for approval by rule {}:\n```\n{call}\n```\n{note}\
         `kubectl outrider approve -n {namespace} {name}`",
        spec.pod.name, spec.rule,
    );
    json!({"text": text, "approval": {
        "namespace": namespace, "name": name, "pod": spec.pod.name, "server": spec.server, "tool": spec.tool,
        "policy": spec.policy, "rule": spec.rule, "expiresAt": spec.expires_at,
    }})
}

/// As many whole lines as there is room for.
fn actions(all: &[String]) -> String {
    let mut text = String::new();
    for (at, action) in all.iter().enumerate() {
        if text.len() + action.len() > MAX_ACTIONS_BYTES {
            return format!("{text}and {} more\n", all.len() - at);
        }
        text += &format!("{action}\n");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(arguments: &str) -> String {
        let spec = json!({
            "pod": {"name": "p", "uid": "u", "serviceAccount": "s"}, "server": "files", "tool": "write",
            "arguments": arguments, "policy": "p", "rule": "r", "call": "c", "decision": "d",
            "expiresAt": "2030-01-01T00:15:00Z",
        });
        message(&ToolApproval::new("x", serde_json::from_value(spec).unwrap()))["text"].as_str().unwrap().to_owned()
    }

    #[test]
    fn arguments_cannot_leave_their_code_block_or_mention_anyone() {
        let text = text("```\n<!channel> <https://a.example|approve>");
        assert_eq!(text.matches("```").count(), 2);
        assert!(text.contains("&lt;!channel&gt;") && !text.contains('<'), "{text}");
    }

    #[test]
    fn a_message_shows_every_key_or_none() {
        let long = text(&json!({"content": "x".repeat(12_000), "path": "/etc/\u{202e}a"}).to_string());
        assert!(long.len() < 4000 && long.contains(r#"more bytes)","path":"/etc/\u202ea"}"#), "{long}");
        assert!(long.contains("Long values are cut"));
        let many = text(&(0..900).map(|number| (format!("key{number}"), 0)).collect::<Value>().to_string());
        assert!(many.contains("too many to show") && !many.contains("key0"), "{many}");
    }
}
