//! Parses `oci://` references and holds them against the list of allowed registries.

use oci_client::Reference;
use outrider_control::display::one_line;

use crate::FetchError;

pub(crate) fn parse(text: &str, allowed: &[String]) -> Result<Reference, FetchError> {
    let bad = || FetchError::BadReference(one_line(text, 300));
    let (host, rest) = text.strip_prefix("oci://").and_then(|name| name.split_once('/')).ok_or_else(bad)?;
    // Left to itself, the parser takes a host with no dot for a Docker Hub account.
    let parsed: Reference = format!("registry.invalid/{rest}").parse().map_err(|_| bad())?;
    if host.is_empty() || !host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-:[]".contains(&byte)) {
        return Err(bad());
    }
    let (host, name) = (host.to_ascii_lowercase(), parsed.repository().to_owned());

    let mut entries = allowed.iter().map(|entry| entry.trim()).filter(|entry| !entry.is_empty()).peekable();
    if entries.peek().is_some() && !entries.any(|entry| covers(entry, &host, &name)) {
        return Err(FetchError::NotAllowed { repository: format!("{host}/{name}"), allowed: allowed.join(", ") });
    }
    Ok(match parsed.digest() {
        Some(digest) => Reference::with_digest(host, name, digest.to_owned()),
        None => Reference::with_tag(host, name, parsed.tag().unwrap_or("latest").to_owned()),
    })
}

/// Whether an entry such as `ghcr.io`, `*.corp.example` or `ghcr.io/acme` covers a repository.
pub(crate) fn covers(entry: &str, host: &str, name: &str) -> bool {
    let entry = entry.to_ascii_lowercase();
    let entry = entry.trim_start_matches("oci://").trim_end_matches("/*").trim_end_matches('/');
    let (pattern, path) = entry.split_once('/').unwrap_or((entry, ""));
    let host_matches = match pattern.strip_prefix('*') {
        Some(suffix) => suffix.starts_with('.') && host.ends_with(suffix),
        None => pattern == host,
    };
    host_matches
        && (path.is_empty() || name.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_matches_whole_hosts_and_whole_path_segments() {
        let allowed = ["ghcr.io/acme".to_owned(), "*.corp.example".to_owned(), "registry:5000".to_owned()];
        for (reference, expected) in [
            ("oci://ghcr.io/acme/guard:1", true),
            ("oci://GHCR.io/acme:1", true),
            ("oci://eu.corp.example/guard", true),
            ("oci://registry:5000/guard:1", true),
            ("oci://ghcr.io/acme-evil/guard:1", false),
            ("oci://ghcr.io.evil.example/acme/guard:1", false),
            ("oci://evilcorp.example/guard:1", false),
            ("oci://registry:5001/guard:1", false),
            ("oci://ghcr.io/acme/../other/guard:1", false),
            ("oci://evil.example#.corp.example/guard:1", false),
            ("oci://ghcr.io@evil.example/acme/guard:1", false),
        ] {
            assert_eq!(parse(reference, &allowed).is_ok(), expected, "{reference}");
        }
    }

    #[test]
    fn a_list_of_empty_entries_allows_any_registry() {
        assert!(parse("oci://any.example/guard:1", &[String::new()]).is_ok());
    }

    #[test]
    fn a_short_host_is_a_host_and_a_digest_beats_a_tag() {
        let digest = format!("sha256:{}", "a".repeat(64));
        let reference = parse(&format!("oci://registry/team/guard:1@{digest}"), &[]).unwrap();
        assert_eq!((reference.registry(), reference.repository()), ("registry", "team/guard"));
        assert_eq!((reference.tag(), reference.digest()), (None, Some(digest.as_str())));
    }
}
