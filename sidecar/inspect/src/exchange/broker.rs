//! Puts the real value of a brokered credential where the agent sent its placeholder. This runs after every guard.

use data_encoding::BASE64;
use http::{HeaderValue, request};
use memchr::memmem;

use crate::rules::login::is_brokered_header;
use crate::scope::Scope;
use crate::step::Stop;
use crate::{Check, Finding, Verdict};

impl Scope {
    pub(super) fn broker(&self, head: &mut request::Parts) -> Result<(), Stop> {
        if self.engine.plan.brokered.is_empty() {
            return Ok(());
        }
        for (name, value) in head.headers.iter_mut().filter(|(name, _)| is_brokered_header(name)) {
            let basic =
                value.as_bytes().split_at_checked(6).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"basic "));
            let basic = basic.and_then(|(_, encoded)| BASE64.decode(encoded.trim_ascii()).ok());
            let location = format!("header:{name}");
            let Some(filled) = self.fill(basic.as_deref().unwrap_or(value.as_bytes()), &location)? else { continue };
            let filled =
                if basic.is_some() { format!("Basic {}", BASE64.encode(&filled)).into_bytes() } else { filled };
            *value = HeaderValue::from_bytes(&filled).map_err(|_| {
                let reason = "the brokered Secret's value has a character that a header can't hold";
                self.log.stop(Finding { location, ..Finding::new(Check::Brokering, "unusable-value", reason) })
            })?;
            value.set_sensitive(true);
        }
        Ok(())
    }

    /// The text with each placeholder that is for this destination filled in; None if there is none.
    fn fill(&self, text: &[u8], location: &str) -> Result<Option<Vec<u8>>, Stop> {
        let (mut filled, mut withheld) = (None::<Vec<u8>>, None);
        for (planned, secret) in self.engine.plan.brokered.iter().zip(&self.engine.secrets.brokered) {
            let current = filled.as_deref().unwrap_or(text);
            let Some(at) = memmem::find(current, secret.placeholder.as_bytes()) else { continue };
            let finding = |reason: &str| Finding {
                enforced: true,
                location: self.engine.redact(location),
                ..Finding::by(Check::Brokering, &planned.origin, reason)
            };
            if !self.host().is_some_and(|host| planned.hosts.matches(host)) {
                withheld =
                    Some(finding("the placeholder went out as it is, since the credential is not for this host"));
            } else if !self.destination.tls {
                withheld = Some(finding("the placeholder went out as it is, since the connection is not verified TLS"));
            } else if let Some(value) = &secret.value {
                filled = Some([&current[..at], value, &current[at + secret.placeholder.len()..]].concat());
            } else {
                let (name, key) = (&planned.secret.name, &planned.secret.key);
                return Err(self.log.stop(finding(&format!(
                    "the sidecar lacks key {key} of Secret {name}; create it, then restart the pod"
                ))));
            }
        }
        if let Some(finding) = withheld.filter(|_| filled.is_none()) {
            self.log.record(Finding { verdict: Verdict::Warn, ..finding });
        }
        Ok(filled)
    }
}
