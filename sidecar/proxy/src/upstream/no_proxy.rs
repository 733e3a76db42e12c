//! The destinations that are reached directly although there is an upstream proxy.

use std::net::IpAddr;

use ipnet::IpNet;
use outrider_policy::Host;

#[derive(Debug, thiserror::Error)]
#[error(
    "--upstream-no-proxy (OUTRIDER_UPSTREAM_NO_PROXY) has the entry {0:?}; write each like corp.example, \
     *.corp.example, corp.example:8443, 10.1.2.3 or 10.0.0.0/8"
)]
pub struct NoProxyError(String);

/// A list as `NO_PROXY` has it: entries apart by commas or white space.
#[derive(Debug, Default)]
pub struct NoProxy(Vec<(Hosts, Option<u16>)>);

#[derive(Debug)]
enum Hosts {
    All,
    /// A domain and all below it, however it was begun: with nothing, `.` or `*.`.
    Domain(String),
    Range(IpNet),
}

impl NoProxy {
    pub fn parse(list: &str) -> Result<Self, NoProxyError> {
        let entries = list.split(|c: char| c == ',' || c.is_whitespace()).filter(|entry| !entry.is_empty());
        let entries = entries.map(|entry| parse_entry(entry).ok_or_else(|| NoProxyError(entry.to_owned())));
        entries.collect::<Result<_, _>>().map(Self)
    }

    /// A range holds a name by the addresses that it resolves to.
    pub fn covers(&self, host: &str, port: u16, addresses: &[IpAddr]) -> bool {
        self.0.iter().filter(|(_, only)| only.is_none_or(|only| only == port)).any(|(hosts, _)| match hosts {
            Hosts::All => true,
            Hosts::Domain(domain) => {
                host.strip_suffix(domain.as_str()).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
            }
            Hosts::Range(range) => !addresses.is_empty() && addresses.iter().all(|address| range.contains(address)),
        })
    }
}

fn parse_entry(entry: &str) -> Option<(Hosts, Option<u16>)> {
    if let Ok(range) = entry.parse() {
        return Some((Hosts::Range(range), None));
    }
    let (host, port) = match entry.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, Some(port.parse().ok()?)),
        _ => (entry, None),
    };
    if host == "*" {
        return Some((Hosts::All, port));
    }
    match Host::parse(host.strip_prefix("*.").or(host.strip_prefix('.')).unwrap_or(host)).ok()? {
        Host::Name(name) => Some((Hosts::Domain(name), port)),
        Host::Address(address) => Some((Hosts::Range(address.into()), port)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn each_form_that_people_write_is_understood() {
        let list = "*.corp.test, .Lab.test. plain.test,git.test:8443,10.0.0.0/8,[fd00::1]:80,::1,\r\n";
        let list = NoProxy::parse(list).unwrap();
        for (host, port, address, expected) in [
            ("wiki.corp.test", 443, "192.0.2.1", true),
            ("lab.test", 443, "192.0.2.1", true),
            ("a.plain.test", 80, "192.0.2.1", true),
            ("git.test", 8443, "192.0.2.1", true),
            ("inside.test", 443, "10.1.2.3", true),
            ("fd00::1", 80, "fd00::1", true),
            ("::1", 9, "::1", true),
            ("git.test", 443, "192.0.2.1", false),
            ("notcorp.test", 443, "192.0.2.1", false),
            ("fd00::1", 443, "fd00::1", false),
        ] {
            assert_eq!(list.covers(host, port, &[address.parse().unwrap()]), expected, "{host}:{port}");
        }
    }

    #[test]
    fn an_entry_that_means_nothing_is_named() {
        for entry in ["http://corp.test", "corp.*", "10.0.0.0/33", "git.test:ssh", "192.168.*"] {
            assert!(NoProxy::parse(&format!("a.test,{entry}")).unwrap_err().to_string().contains(entry), "{entry}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_list_without_a_star_covers_a_host_that_it_does_not_name(list in r"[a-c0-9.:/,\[\] -]{0,30}") {
            prop_assert!(!NoProxy::parse(&list).is_ok_and(|list| list.covers("z.test", 443, &[])));
        }
    }
}
