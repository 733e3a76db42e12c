//! The settings that can hold a credential. Many can read a pod's spec, so these come over the watch instead.

use std::collections::BTreeMap;
use std::time::Duration;

use http_body_util::BodyExt;
use outrider_control::pod::env;
use outrider_control::{WatchEvent, route};
use outrider_telemetry::Backoff;

use super::link::{Link, LinkError, PROMPTLY, within};
use crate::args::sensitive;
use crate::{Args, Role, StartError};

const MAX_LINE_BYTES: usize = 1 << 20;

type Variables = BTreeMap<String, String>;

#[derive(Clone, Default)]
pub struct SecretSettings(Variables);

impl SecretSettings {
    pub fn get(&self, name: &str) -> Option<String> {
        self.0.get(name).cloned()
    }
}

impl std::fmt::Debug for SecretSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl Args {
    /// Adds the secret settings, if the pod has any. The first start waits for the operator as long as it takes. A
    /// restart needs no operator: like its other settings, a pod keeps these until it is created again.
    pub async fn fetch_secret_settings(&mut self) -> Result<(), StartError> {
        let Some(preset) = &self.pod.secret_settings_preset else { return Ok(()) };
        let state_dir = self.state_dir(Role::Sidecar);
        let path = state_dir.join("settings.json");
        let kept = std::fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let settings = SecretSettings(match kept {
            Some(variables) => variables,
            None => {
                let variables = fetch(&Link::new(&self.pod)?, preset).await;
                let json = serde_json::to_vec(&variables).unwrap_or_default();
                let written = std::fs::create_dir_all(&state_dir).and_then(|()| crate::state::replace(&path, &json));
                written.map_err(|error| StartError::State { path: state_dir, error })?;
                variables
            }
        });
        if let Some(url) = settings.get(env::AUDIT_WEBHOOK) {
            self.audit.audit_webhook = Some(url.parse().map_err(|problem| unusable(env::AUDIT_WEBHOOK, problem))?);
        }
        if let Some(value) = settings.get(env::AUDIT_WEBHOOK_AUTHORIZATION) {
            let name = env::AUDIT_WEBHOOK_AUTHORIZATION;
            if self.audit.audit_webhook.is_none() {
                return Err(unusable(name, format!("it needs {}", env::AUDIT_WEBHOOK)));
            }
            self.audit.audit_webhook_authorization = Some(sensitive(&value).map_err(|error| unusable(name, error))?);
        }
        self.secret_settings = settings;
        Ok(())
    }
}

fn unusable(name: &'static str, problem: impl std::fmt::Display) -> StartError {
    StartError::Setting { name, problem: format!("is unusable: {problem}") }
}

async fn fetch(link: &Link, preset: &str) -> Variables {
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(4));
    let mut last_problem = String::new();
    loop {
        let presets = within(PROMPTLY, first_event(link)).await.map(|event| event.secret_settings.unwrap_or_default());
        let problem = match presets.map(|mut presets| presets.remove(preset)) {
            Ok(Some(variables)) => return variables,
            // During an upgrade, the next replica may be a newer one.
            Ok(None) => {
                format!("the operator sent none for the size {preset}; if that size is gone, create the pod again")
            }
            Err(error) => error.to_string(),
        };
        if problem != last_problem {
            tracing::warn!(problem, "waiting for the secret settings");
            last_problem = problem;
        }
        tokio::time::sleep(backoff.pause()).await;
    }
}

async fn first_event(link: &Link) -> Result<WatchEvent, LinkError> {
    let (mut body, mut bytes) = (link.stream(route::WATCH).await?, Vec::new());
    while bytes.len() <= MAX_LINE_BYTES
        && let Some(frame) = body.frame().await
    {
        bytes.extend_from_slice(&frame.map_err(LinkError::unreachable)?.into_data().unwrap_or_default());
        if let Some(end) = bytes.iter().position(|&byte| byte == b'\n') {
            // The parser's error could quote a value.
            return serde_json::from_slice(&bytes[..end]).map_err(|_| LinkError::unreachable("its watch is garbled"));
        }
    }
    Err(LinkError::unreachable("its watch has no first line"))
}
