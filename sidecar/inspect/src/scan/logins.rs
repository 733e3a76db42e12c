//! What becomes of a hit in a place that is made for logging in.

use outrider_native::{Finding as Found, Kind, PiiType};
use outrider_policy::{GuardAction, Locality};

use super::find::Hit;
use super::place::Cause;
use super::{Scanner, Treatment};
use crate::body::Leaf;
use crate::rules::login::{Credential, Standing};
use crate::scope::Direction;

/// Whether a text has one credential in it, and so can be a login and not a collection of them.
pub fn is_one_login(leaf: Leaf<'_>, findings: &[Found]) -> bool {
    let credentials = || findings.iter().filter(|found| found.kind == Kind::Credential);
    // Cookies, and the parameters of a signature, are lists by nature.
    let is_list = leaf.key.ends_with(b"cookie") || leaf.text.starts_with(b"AWS4-") || leaf.text.starts_with(b"OAuth ");
    // Vault takes a signed request, with the key's id and its session token.
    leaf.key == b"iam_request_headers" || credentials().filter(|found| !is_list || !found.generic).nth(1).is_none()
}

impl<'e> Scanner<'e> {
    /// The hit as its place leaves it; None if it passes.
    pub(super) fn as_login(
        &mut self,
        hit: Hit<'e>,
        found: &Found,
        leaf: Leaf<'_>,
        treatment: Treatment,
    ) -> Option<Hit<'e>> {
        if !hit.is_secret {
            use PiiType::{CaSin, CreditCard, Iban, Ssn};
            let names_nobody = matches!(found.kind, Kind::Pii(CreditCard | Iban | Ssn | CaSin));
            return (treatment != Treatment::Login || names_nobody).then_some(hit);
        }
        let is_its_place = treatment != Treatment::ProviderOnly
            || (self.scope.is_own_api(found) && (!leaf.key.is_empty() || found.logs_in_by_path()));
        // A cookie holds what its own site has set.
        let is_stray = leaf.key == b"cookie"
            && !found.generic
            && !self.scope.is_own_api(found)
            && !self.scope.was_issued_here(&leaf.text[found.span()]);
        if !found.logs_in() || !is_its_place || is_stray {
            return Some(hit);
        }
        // A SigV4 signature names its key's id, which is no secret, to any S3-compatible store.
        let names_signer = found.rule.starts_with("aws-access-key") && leaf.text[found.end..].starts_with(b"/2");
        let is_generic = found.generic || (names_signer && !self.scope.is_own_api(found));
        let hit = self.log_in(
            hit,
            if is_generic { Credential::Generic } else { Credential::OfProvider(found) },
            &leaf.text[found.span()],
        );
        if hit.is_none() && !is_generic {
            self.at_home.push(found.span());
        }
        hit
    }

    pub(super) fn log_in(&self, hit: Hit<'e>, credential: Credential<'_>, value: &[u8]) -> Option<Hit<'e>> {
        let (scope, guard) = (self.scope, &self.scope.engine.plan.guards[hit.guard]);
        let standing = match credential {
            _ if self.direction == Direction::Outbound => scope.standing(guard, credential, value),
            // A server hands out its own sessions.
            Credential::Generic => Standing::Unvouched,
            Credential::OfProvider(found) => return (!scope.is_own_api(found)).then_some(hit),
        };
        let cause = Some(Cause::Login(standing));
        match standing {
            Standing::Home => None,
            Standing::Unvouched => Some(Hit { action: GuardAction::Warn, cause, ..hit }),
            _ if hit.action != GuardAction::Warn && scope.may_be_service() && scope.log.locality().is_none() => {
                Some(Hit { action: GuardAction::Warn, cause, unless_within: Some(Locality::Cluster), ..hit })
            }
            _ => Some(Hit { cause, ..hit }),
        }
    }
}
