//! Paths, URLs and DNS names, against the way in which a file system, a browser or a resolver reads them.

use std::net::IpAddr;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use outrider_inspect::{Engine, Verdict};
use outrider_policy::{Destination, Host, Meters, Plan, RequestLine, ToolCall};
use serde_json::json;

use crate::sidecar::{engine, plan};

/// A path that is allowed lies in the allowed folder, and is not the denied file.
pub fn paths(data: &[u8]) {
    static PLAN: LazyLock<Plan> = LazyLock::new(|| {
        let allow = json!({"name": "a", "paths": ["/w/**"], "action": "Allow"});
        let deny = json!({"name": "d", "paths": ["**/.env"], "action": "Deny"});
        plan(&json!({"tools": {"defaultAction": "Deny", "workingDirectory": "/w", "rules": [allow, deny]}}))
    });
    let path = String::from_utf8_lossy(data);
    let call =
        ToolCall { server: Some("files"), method: "tools/call", name: "read", arguments: &json!({"path": path}) };
    if PLAN.tools.decide(&call.read(), None).denial().is_none() {
        let mut opened = PathBuf::new();
        for part in Path::new("/w").join(&*path).components() {
            match part {
                Component::ParentDir => drop(opened.pop()),
                _ => opened.push(part),
            }
        }
        assert!(opened.starts_with("/w") && !opened.ends_with(".env"), "{opened:?}");
    }
}

/// The input is a host, a space and a path. Hosts and allowed paths mean what they mean to a WHATWG parser.
pub fn urls(data: &[u8]) {
    static PLAN: LazyLock<Plan> = LazyLock::new(|| {
        let allow = json!({"name": "a", "paths": ["/v1/**"], "action": "Allow"});
        let deny = json!({"name": "d", "paths": ["/v1/admin/**"], "action": "Deny"});
        plan(&json!({"egress": {"defaultAction": "Deny", "rules": [allow, deny]}}))
    });
    let text = String::from_utf8_lossy(data);
    let (host, target) = text.split_once(' ').unwrap_or((&text, "/"));
    let Ok(parsed) = Host::parse(host) else { return };
    assert_eq!(Host::parse(&parsed.to_string()).as_ref(), Ok(&parsed));
    match url::Host::parse(host) {
        Ok(url::Host::Ipv4(address)) => assert_eq!(parsed, IpAddr::from(address).into()),
        Ok(url::Host::Ipv6(address)) => assert_eq!(parsed, IpAddr::from(address).into()),
        Ok(url::Host::Domain(name)) => assert_eq!(parsed.name(), Some(name.trim_end_matches('.'))),
        Err(_) => {}
    }
    let (to, line) = (Destination { host: parsed, port: 443 }, RequestLine { scheme: "https", method: "GET", target });
    let allowed = PLAN.egress.request(&to, line, &Meters::default(), SystemTime::UNIX_EPOCH).denial().is_none();
    if allowed && target.starts_with('/') && target.parse::<http::uri::PathAndQuery>().is_ok() {
        let url = url::Url::parse(&format!("https://example.com{target}")).unwrap();
        let segments: Vec<_> = url.path().split('/').filter(|segment| !segment.is_empty()).collect();
        assert!(segments.first() == Some(&"v1") && segments.get(1) != Some(&"admin"), "{url}");
    }
}

/// Only a name below the allowed domain is resolved. Packets themselves are parsed by hickory-proto.
pub fn dns(data: &[u8]) {
    static ENGINE: LazyLock<Arc<Engine>> = LazyLock::new(|| {
        let allow = json!({"name": "a", "hosts": ["*.ok.example"], "action": "Allow"});
        engine(&json!({"egress": {"defaultAction": "Deny", "rules": [allow]}}))
    });
    let name = String::from_utf8_lossy(data);
    if ENGINE.dns_name(&name).verdict != Verdict::Block && name.is_ascii() {
        assert!(name.to_ascii_lowercase().trim_end_matches('.').ends_with(".ok.example"));
    }
}
