//! Announces new approvals to a chat webhook. A failure is logged, and the call goes on waiting.

use std::time::Duration;

use http::{Request, Uri, header};
use kube::ResourceExt;
use outrider_api::ToolApproval;
use outrider_telemetry::{Client, ClientOptions};
use serde_json::{Value, json};

use crate::text::one_line;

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
    let call = one_line(&format!("{} on {}: {}", spec.tool, spec.server, spec.arguments), 1500);
    let call = call.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('`', "'");
    let text = format!(
        "Pod {namespace}/{} waits for approval by rule {}:\n```\n{call}\n```\n`kubectl outrider approve -n {namespace} {name}`",
        spec.pod.name, spec.rule,
    );
    json!({"text": text, "approval": {
        "namespace": namespace, "name": name, "pod": spec.pod.name, "server": spec.server, "tool": spec.tool,
        "policy": spec.policy, "rule": spec.rule, "expiresAt": spec.expires_at,
    }})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_cannot_leave_their_code_block_or_mention_anyone() {
        let spec = json!({
            "pod": {"name": "p", "uid": "u", "serviceAccount": "s"}, "server": "files", "tool": "write",
            "arguments": "```\n<!channel> <https://a.example|approve>", "policy": "p", "rule": "r", "call": "c",
            "decision": "d", "expiresAt": "2030-01-01T00:15:00Z",
        });
        let message = message(&ToolApproval::new("x", serde_json::from_value(spec).unwrap()));
        let text = message["text"].as_str().unwrap();
        assert_eq!(text.matches("```").count(), 2);
        assert!(text.contains("&lt;!channel&gt;") && !text.contains('<'), "{text}");
    }
}
