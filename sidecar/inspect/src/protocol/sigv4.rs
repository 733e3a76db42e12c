//! Signs a request again after a rewrite, where AWS's Signature Version 4 covers it.
//!
//! A key is used only if the agent's own signature proves that it holds that key, or the placeholder of a brokered one.
//! So signing gives the agent nothing that it lacked.

use std::collections::VecDeque;
use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PercentEncodingMode, SignableBody, SignableRequest, SigningSettings, UriPathNormalizationMode, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use data_encoding::HEXLOWER;
use http::{HeaderMap, HeaderValue, Method, Uri, header, request};
use jiff::{civil::DateTime, tz::TimeZone};
use sha2::{Digest, Sha256};

use crate::scope::Scope;

const SCHEME: &str = "AWS4-HMAC-SHA256 ";
const PAYLOAD: &str = "x-amz-content-sha256";
const MAX_ISSUED: usize = 256;

/// The secret keys that were last seen in the replies of STS, or of a credentials endpoint.
#[derive(Default)]
pub struct IssuedKeys(VecDeque<String>);

impl IssuedKeys {
    pub fn is_in(reply: &[u8]) -> bool {
        memchr::memmem::find(reply, b"ecretAccessKey").is_some()
    }

    pub fn note(&mut self, reply: &[u8]) {
        let reply = String::from_utf8_lossy(reply).replace("\\/", "/");
        let value =
            reply.split_once("ecretAccessKey").map_or("", |(_, rest)| rest.trim_start_matches(['>', '"', ':', ' ']));
        if let Some((key, _)) = value.split_once(['<', '"']).filter(|(key, _)| (16..=128).contains(&key.len())) {
            self.0.truncate(MAX_ISSUED - 1);
            self.0.push_front(key.into());
        }
    }
}

/// A signed request's head, as the agent sent it.
pub struct Signed {
    method: Method,
    uri: Uri,
    headers: HeaderMap,
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// One of the parameters of `Authorization`.
fn parameter<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    text(headers, "authorization")?.strip_prefix(SCHEME)?.split(',').find_map(|field| field.trim().strip_prefix(name))
}

impl Signed {
    pub fn of(head: &request::Parts) -> Option<Box<Self>> {
        parameter(&head.headers, "Signature=")?;
        Some(Box::new(Self { method: head.method.clone(), uri: head.uri.clone(), headers: head.headers.clone() }))
    }

    /// Signs `head` and `body` if they have `changed` since `original` was the body, or if the agent signed with a
    /// placeholder. False if that can't be done.
    pub fn renew(&self, scope: &Scope, head: &mut request::Parts, original: &[u8], body: &[u8], changed: bool) -> bool {
        let (engine, is_here) =
            (&scope.engine, |hosts: &outrider_policy::HostSet| scope.host().is_some_and(|host| hosts.matches(host)));
        let brokered = engine.plan.brokered.iter().zip(&engine.secrets.brokered);
        let brokered = brokered.filter(|(planned, _)| scope.destination.tls && is_here(&planned.hosts));
        let mut keys: Vec<(&str, &str)> =
            brokered.filter_map(|(_, it)| Some((&*it.placeholder, str::from_utf8(it.value.as_ref()?).ok()?))).collect();
        let issued = if changed { engine.memory.issued_keys.lock().0.clone() } else { VecDeque::new() };
        keys.extend(issued.iter().chain(&engine.secrets.words).filter(|_| changed).map(|key| (&**key, &**key)));
        if keys.is_empty() {
            return !changed;
        }
        let hash =
            |headers, body| text(headers, PAYLOAD).map_or_else(|| HEXLOWER.encode(&Sha256::digest(body)), Into::into);
        let (payload, given) = (hash(&self.headers, original), parameter(&self.headers, "Signature="));
        let proves = |key| {
            authorization(&self.method, &self.uri, &self.headers, false, &payload, key)
                .is_some_and(|own| own.rsplit('=').next() == given)
        };
        let Some((_, key)) = keys.into_iter().find(|(signed_with, _)| proves(signed_with)) else { return !changed };
        let renewed = authorization(&head.method, &head.uri, &head.headers, true, &hash(&head.headers, body), key);
        renewed
            .and_then(|value| HeaderValue::try_from(value).ok())
            .map(|value| head.headers.insert(header::AUTHORIZATION, value))
            .is_some()
    }
}

/// The header's value under this key. AWS wants each of its own headers signed, so a rewrite's `adds` them.
fn authorization(
    method: &Method,
    uri: &Uri,
    headers: &HeaderMap,
    adds: bool,
    payload: &str,
    key: &str,
) -> Option<String> {
    let [id, _, region, service, _] = parameter(headers, "Credential=")?.split('/').collect::<Vec<_>>()[..] else {
        return None;
    };
    let time = DateTime::strptime("%Y%m%dT%H%M%SZ", text(headers, "x-amz-date")?).ok()?.to_zoned(TimeZone::UTC).ok()?;
    let mut settings = SigningSettings::default();
    settings.excluded_headers = None;
    if service.starts_with("s3") {
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
    }
    let identity = Credentials::new(id, key, None, None, "outrider").into();
    let parameters = SigningParams::builder().identity(&identity).region(region).name(service);
    let parameters = parameters.time(SystemTime::from(time)).settings(settings).build().ok()?;
    let names = parameter(headers, "SignedHeaders=")?;
    let is_signed = |name: &str| (adds && name.starts_with("x-amz-")) || names.split(';').any(|signed| signed == name);
    let signed = headers
        .iter()
        .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)))
        .filter(|(name, _)| is_signed(name));
    let host = text(headers, "host").or(uri.authority().map(|authority| authority.as_str()))?;
    let url = format!("https://{host}{}", uri.path_and_query()?);
    let request = SignableRequest::new(method.as_str(), url, signed, SignableBody::Precomputed(payload.into())).ok()?;
    let (instructions, _) = sign(request, &parameters.into()).ok()?.into_parts();
    instructions.headers().find(|(name, _)| *name == "authorization").map(|(_, value)| value.into())
}
