//! What the operator signs for the archive to check: a user's right to read, and its own to write.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::hmac;
use data_encoding::HEXLOWER;
use jiff::Timestamp;

const LIFE_SECONDS: i64 = 300;

fn signed(key: &hmac::Key, claim: &str) -> String {
    format!("{claim}.{}", HEXLOWER.encode(hmac::sign(key, claim.as_bytes()).as_ref()))
}

fn claim<'a>(key: &hmac::Key, ticket: &'a str) -> Option<&'a str> {
    let (claim, _) = ticket.rsplit_once('.')?;
    verify_slices_are_equal(ticket.as_bytes(), signed(key, claim).as_bytes()).is_ok().then_some(claim)
}

/// With no `namespace`, it is for all.
pub fn issue(key: &hmac::Key, namespace: Option<&str>, now: Timestamp) -> String {
    signed(
        key,
        &format!(
            "read.{}.{}",
            now.as_second() + LIFE_SECONDS,
            HEXLOWER.encode(namespace.unwrap_or_default().as_bytes())
        ),
    )
}

/// What a good ticket was issued for.
pub(super) fn check(key: &hmac::Key, ticket: &str, now: Timestamp) -> Option<Option<String>> {
    let (expiry, namespace) = claim(key, ticket)?.strip_prefix("read.")?.split_once('.')?;
    let namespace = String::from_utf8(HEXLOWER.decode(namespace.as_bytes()).ok()?).ok()?;
    (now.as_second() < expiry.parse().ok()?).then(|| Some(namespace).filter(|name| !name.is_empty()))
}

pub(super) fn for_writing(key: &hmac::Key) -> String {
    signed(key, "write")
}

pub(super) fn is_for_writing(key: &hmac::Key, ticket: &str) -> bool {
    claim(key, ticket) == Some("write")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_is_good_for_its_namespace_its_time_and_its_purpose_alone() {
        let (key, now) = (hmac::Key::new(hmac::HMAC_SHA256, b"key"), Timestamp::UNIX_EPOCH);
        let ticket = issue(&key, Some("a"), now);
        assert_eq!(check(&key, &ticket, now), Some(Some("a".into())));
        assert_eq!(check(&key, &issue(&key, None, now), now), Some(None));
        assert_eq!(check(&key, &ticket, Timestamp::from_second(LIFE_SECONDS).unwrap()), None);
        assert_eq!(check(&key, &ticket.replacen(".61.", "..", 1), now), None);
        assert!(!is_for_writing(&key, &ticket) && check(&key, &for_writing(&key), now).is_none());
    }
}
