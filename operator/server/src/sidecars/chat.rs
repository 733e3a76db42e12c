//! Announces new approvals to a chat webhook. A failure is logged, and the call goes on waiting.

use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use jiff::Timestamp;
use kube::ResourceExt;
use outrider_api::ToolApproval;
use outrider_control::display::abridge;
use outrider_telemetry::{Backoff, causes, tls_client};
use reqwest::{Client, StatusCode, Url};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use crate::retry_after::retry_after;

/// With the rest of the message, this stays under the 4,000 characters at which chat services cut or split one.
const MAX_ARGUMENTS_BYTES: usize = 2500;
const MAX_ACTIONS_BYTES: usize = 700;
const MAX_TRIES: usize = 8;

#[derive(Clone)]
pub struct Chat {
    client: Client,
    url: Url,
}

impl Chat {
    /// `roots` is PEM text, trusted beside the public web's. `HTTPS_PROXY` and its kin apply.
    pub fn new(url: &str, roots: &[u8]) -> Result<Self, String> {
        // The URL is a credential, so no message repeats it.
        let url = url.trim().parse::<Url>().ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("OUTRIDER_APPROVAL_WEBHOOK is not an http or https URL")?;
        let roots: Vec<_> = CertificateDer::pem_slice_iter(roots).flatten().collect();
        let tls = tls_client(webpki_root_certs::TLS_SERVER_ROOT_CERTS, &roots).map_err(|error| error.to_string())?;
        let client = Client::builder().tls_backend_preconfigured(tls).timeout(Duration::from_secs(15));
        let client = client.redirect(reqwest::redirect::Policy::none()).build();
        Ok(Self { client: client.map_err(|error| causes(&error))?, url })
    }

    pub fn announce(&self, approval: ToolApproval) {
        let chat = self.clone();
        tokio::spawn(async move {
            if let Err(problem) = chat.deliver(&approval).await {
                tracing::warn!(approval = approval.name_any(), problem, "the chat webhook failed");
            }
        });
    }

    /// Tries again while the service is busy or away, unless the approval would have lapsed by then.
    async fn deliver(&self, approval: &ToolApproval) -> Result<(), String> {
        let body = self.body(approval).to_string();
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        let mut tries = 0;
        loop {
            let request = self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/json");
            let (problem, asked) = match request.body(body.clone()).send().await {
                Ok(reply) if reply.status().is_success() => return Ok(()),
                Ok(reply) if reply.status() == StatusCode::TOO_MANY_REQUESTS || reply.status().is_server_error() => {
                    let asked = reply.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
                    (reply.status().to_string(), asked.and_then(|value| retry_after(value, Timestamp::now())))
                }
                Ok(reply) => return Err(reply.status().to_string()),
                Err(error) => (causes(&error.without_url()), None),
            };
            tries += 1;
            let pause = backoff.pause().max(asked.unwrap_or_default());
            if tries == MAX_TRIES || Timestamp::now().checked_add(pause).ok().is_none_or(|at| at > approval.ends_at()) {
                return Err(problem);
            }
            tokio::time::sleep(pause).await;
        }
    }

    /// Google Chat refuses a field that it does not know.
    fn body(&self, approval: &ToolApproval) -> Value {
        let message = message(approval);
        if self.url.host_str() == Some("chat.googleapis.com") { json!({"text": message["text"]}) } else { message }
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
    let held = spec.held_because.as_ref().map(|reason| format!("Held because {reason}\n")).unwrap_or_default();
    let call = held + &actions(&spec.actions) + &call;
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
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    fn approval(arguments: &str) -> ToolApproval {
        let spec = json!({
            "pod": {"name": "p", "uid": "u", "serviceAccount": "s"}, "server": "files", "tool": "write",
            "arguments": arguments, "policy": "p", "rule": "r", "call": "c", "decision": "d",
            "expiresAt": Timestamp::now() + Duration::from_secs(900),
        });
        ToolApproval::new("x", serde_json::from_value(spec).unwrap())
    }

    fn text(arguments: &str) -> String {
        message(&approval(arguments))["text"].as_str().unwrap().to_owned()
    }

    /// Delivers to a service that gives these statuses and `Retry-After`s. Gives the outcome and the tries.
    async fn deliver(replies: &'static [(u16, &str)]) -> (Result<(), String>, usize) {
        let tries = Arc::new(AtomicUsize::new(0));
        let counted = tries.clone();
        let reply = async move || {
            let (status, after) = replies[counted.fetch_add(1, Ordering::Relaxed)];
            (StatusCode::from_u16(status).unwrap(), [(RETRY_AFTER, after)])
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let chat = Chat::new(&format!("http://{}/", listener.local_addr().unwrap()), b"").unwrap();
        let chat = Chat { client: Client::builder().no_proxy().build().unwrap(), ..chat };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(reply)).into_future());
        (chat.deliver(&approval("{}")).await, tries.load(Ordering::Relaxed))
    }

    #[tokio::test]
    async fn a_busy_service_is_tried_again_while_the_approval_lives_and_a_refusal_is_not() {
        assert_eq!(deliver(&[(429, "1"), (503, ""), (200, "")]).await, (Ok(()), 3));
        assert_eq!(deliver(&[(429, "3600")]).await, (Err("429 Too Many Requests".into()), 1));
        assert_eq!(deliver(&[(400, "")]).await, (Err("400 Bad Request".into()), 1));
    }

    #[test]
    fn google_chat_gets_the_text_alone() {
        let fields = |url| Chat::new(url, b"").unwrap().body(&approval("{}")).as_object().unwrap().len();
        assert_eq!([fields("https://chat.googleapis.com/v1/spaces/a/messages"), fields("https://a.example/")], [1, 2]);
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
