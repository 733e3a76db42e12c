//! `resolv.conf` and `hosts`, read without the C library: a static program in an empty image has no NSS.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use crate::settings::UpstreamSettings;

#[derive(Debug, Default, PartialEq)]
pub struct System {
    pub servers: Vec<SocketAddr>,
    pub search: Vec<String>,
    pub ndots: usize,
    pub hosts: BTreeMap<String, Vec<IpAddr>>,
}

impl System {
    /// A missing file counts as an empty one.
    pub fn read() -> Self {
        let read = |path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
        Self::parse(&read("/etc/resolv.conf"), &read("/etc/hosts"))
    }

    pub fn overridden_by(mut self, settings: &UpstreamSettings) -> Self {
        if !settings.dns_server.is_empty() {
            self.servers.clone_from(&settings.dns_server);
        }
        if !settings.dns_search.is_empty() {
            self.search = settings.dns_search.iter().map(|domain| normalize(domain)).collect();
        }
        self.hosts.retain(|name, _| settings.resolve.iter().all(|(pinned, _)| pinned != name));
        for (name, address) in &settings.resolve {
            self.hosts.entry(name.clone()).or_default().push(*address);
        }
        self
    }

    /// The names that the hosts file gives an address.
    pub fn names_of(&self, address: IpAddr) -> impl Iterator<Item = &str> {
        self.hosts.iter().filter(move |(_, addresses)| addresses.contains(&address)).map(|(name, _)| name.as_str())
    }

    fn parse(resolv_conf: &str, hosts: &str) -> Self {
        // As in the C library, a line that makes no sense is skipped.
        let (config, _skipped) = resolv_conf::Config::parse_with_errors(resolv_conf.as_bytes());
        let search = config.get_last_search_or_domain().map(|domain| normalize(domain));
        let mut system = Self {
            servers: config.nameservers.iter().map(|server| SocketAddr::new(server.into(), 53)).collect(),
            search: search.filter(|domain| !domain.is_empty()).collect(),
            ndots: config.ndots as usize,
            hosts: BTreeMap::new(),
        };
        for (address, names) in host_entries(hosts) {
            let Ok(address) = address.parse() else { continue };
            names.for_each(|name| system.hosts.entry(normalize(name)).or_default().push(address));
        }
        system
    }

    /// The names to ask for, in the order that the agent's own resolver would.
    pub fn candidates(&self, name: &str) -> Vec<String> {
        if let Some(absolute) = name.strip_suffix('.') {
            return vec![absolute.to_owned()];
        }
        let mut names: Vec<_> = self.search.iter().map(|domain| format!("{name}.{domain}")).collect();
        let position = if name.matches('.').count() >= self.ndots { 0 } else { names.len() };
        names.insert(position, name.to_owned());
        names
    }

    /// What the agent may have asked for, if its resolver made `name` by adding a search domain. Shortest first.
    pub fn unexpanded<'a>(&self, name: &'a str) -> Vec<&'a str> {
        let mut names: Vec<_> =
            self.search.iter().filter_map(|domain| name.strip_suffix(domain.as_str())?.strip_suffix('.')).collect();
        names.sort_by_key(|name| name.len());
        names
    }
}

pub fn normalize(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

fn host_entries(file: &str) -> impl Iterator<Item = (&str, impl Iterator<Item = &str>)> {
    file.lines().filter_map(|line| {
        let mut words = line.split(['#', ';']).next()?.split_whitespace();
        Some((words.next()?, words))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod() -> System {
        System::parse(
            "# kubelet\nsearch a.svc.cluster.local svc.cluster.local.\nnameserver 10.96.0.10\noptions edns0 ndots:2\n",
            "127.0.0.1 localhost\n::1 localhost ip6-localhost # loopback\nnonsense here\n10.1.2.3\tDB.Corp\n",
        )
    }

    #[test]
    fn a_pods_files_are_understood() {
        let system = pod();
        assert_eq!(system.servers, ["10.96.0.10:53".parse().unwrap()]);
        assert_eq!(system.hosts["localhost"].len(), 2);
        assert_eq!(system.hosts["db.corp"], ["10.1.2.3".parse::<IpAddr>().unwrap()]);
        assert_eq!(system.hosts.len(), 3);
    }

    #[test]
    fn ndots_decides_whether_search_domains_come_first() {
        assert_eq!(pod().candidates("db"), ["db.a.svc.cluster.local", "db.svc.cluster.local", "db"]);
        assert_eq!(pod().candidates("api.example.com")[0], "api.example.com");
        assert_eq!(pod().unexpanded("db.a.svc.cluster.local"), ["db", "db.a"]);
        assert!(pod().unexpanded("notsvc.cluster.local").is_empty());
    }
}
