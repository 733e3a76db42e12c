//! A remote guard with its URL taken apart and its defaults filled in.

use std::time::Duration;

use crate::diagnostic::Problems;
use crate::egress::{Destination, RequestLine};
use crate::host::Host;
use crate::spec::{RemoteApi, RemoteSpec};
use crate::units::parse_duration;

/// Presidio reports these too. A model can't work without them, and alone they name nobody.
const IMPERSONAL: [&str; 5] = ["DATE_TIME", "URL", "NRP", "LOCATION", "ORGANIZATION"];
const HARMLESS: [&str; 10] =
    ["SAFE", "BENIGN", "LABEL_0", "LEGIT", "NORMAL", "NEUTRAL", "OK", "CLEAN", "NO_INJECTION", "NON_TOXIC"];

#[derive(Clone, Debug, PartialEq)]
pub struct PlannedRemote {
    pub api: RemoteApi,
    /// With the API's own path.
    pub url: String,
    pub destination: Destination,
    path_from: usize,
    pub labels: Vec<String>,
    pub min_score: f32,
    pub language: String,
    pub timeout: Duration,
}

impl PlannedRemote {
    pub(crate) fn new(spec: &RemoteSpec, field: &str, problems: &mut Problems) -> Self {
        let endpoint = if spec.api == RemoteApi::Presidio { "/analyze" } else { "/predict" };
        let base = spec.url.trim().trim_end_matches('/');
        let url = format!("{}{endpoint}", base.strip_suffix(endpoint).unwrap_or(base));
        let nowhere = (Destination { host: Host::Name(String::new()), port: 0 }, 0);
        let (destination, path_from) = problems.take(field, "url", parse_url(&url)).unwrap_or(nowhere);
        let min_score = spec.min_score.unwrap_or(0.5);
        problems.refuse(!(0.0..=1.0).contains(&min_score), field, "minScore", "must be between 0 and 1");
        let unused = spec.language.is_some() && spec.api != RemoteApi::Presidio;
        problems.refuse(unused, field, "language", "only api: Presidio takes a language");
        let is_blank = |text: &String| text.trim().is_empty();
        problems.refuse(spec.language.as_ref().is_some_and(is_blank), field, "language", "give a code, such as en");
        problems.refuse(spec.labels.iter().any(is_blank), field, "labels", "a label can't be empty");
        let timeout = problems.take(field, "timeout", parse_duration(spec.timeout.as_deref().unwrap_or("10s")));
        problems.refuse(timeout.is_some_and(|it| it > Duration::from_secs(60)), field, "timeout", "is over 60s");
        Self {
            api: spec.api,
            url,
            destination,
            path_from,
            labels: spec.labels.clone(),
            min_score,
            language: spec.language.clone().unwrap_or_else(|| "en".into()),
            timeout: timeout.unwrap_or_default(),
        }
    }

    /// The request, as egress rules see it.
    pub fn line(&self) -> RequestLine<'_> {
        let scheme = if self.url.starts_with("https") { "https" } else { "http" };
        RequestLine { scheme, method: "POST", target: &self.url[self.path_from..] }
    }

    /// Whether what the server reports is a finding.
    pub fn counts(&self, label: &str, score: f32) -> bool {
        let is_label = |other: &str| other.eq_ignore_ascii_case(label);
        let passed_over: &[&str] = if self.api == RemoteApi::Presidio { &IMPERSONAL } else { &HARMLESS };
        score >= self.min_score
            && match self.labels.is_empty() {
                true => !passed_over.iter().any(|other| is_label(other)),
                false => self.labels.iter().any(|other| is_label(other)),
            }
    }
}

/// Gives the server, and where the path begins.
fn parse_url(url: &str) -> Result<(Destination, usize), String> {
    let wrong = || "write it as http://HOST:PORT or https://HOST, with no user and no query".to_owned();
    let (rest, default_port) = match url.split_once("://") {
        Some(("http", rest)) => (rest, 80),
        Some(("https", rest)) => (rest, 443),
        _ => return Err(wrong()),
    };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok().filter(|port| *port != 0).ok_or_else(wrong)?),
        None => (authority, default_port),
    };
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~:[]".contains(&byte);
    let host =
        Host::parse(host).ok().filter(|_| rest.bytes().all(is_plain) && !path.contains("/.")).ok_or_else(wrong)?;
    Ok((Destination { host, port }, url.len() - path.len()))
}
