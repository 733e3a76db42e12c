//! The pod's packet rules: one `inet` table, so that IPv4 and IPv6 cannot differ.
//!
//! ```text
//! chain divert (nat, output)        marked or loopback: accept; port 53: to the DNS port; TCP: to the capture port
//! chain refuse (filter, output)     exempt or diverted: accept; TCP: drop; the rest: reject
//! chain fence  (filter, postrouting) exempt: accept; the rest: drop
//! ```
//!
//! `refuse` makes a sender fail at once. `fence` is the guarantee: only after routing is the real interface known,
//! so it also stops a diverted packet from a socket that is bound to a device.

use super::netlink::{Attributes, Batch, Command};

const TABLE: &str = "outrider";
const LOOPBACK_INDEX: u32 = 1;
const REGISTER: u32 = 1;
const DROP: u32 = 0;
const ACCEPT: u32 = 1;
const HOOK_OUTPUT: u32 = 3;
const HOOK_POSTROUTING: u32 = 4;
const PRIORITY_NAT: i32 = -100;
const PRIORITY_FILTER: i32 = 0;
const META_MARK: u32 = 3;
const META_OUTPUT_INTERFACE: u32 = 5;
const META_PROTOCOL: u32 = 16;
const CT_DIRECTION: u32 = 1;
const CT_STATUS: u32 = 2;
const TCP: u8 = 6;
const UDP: u8 = 17;
const ICMPV6: u8 = 58;

/// Where captured traffic goes, and the socket mark that exempts the sidecar's own.
#[derive(Clone, Copy)]
pub struct Capture {
    pub tcp_port: u16,
    pub dns_port: u16,
    pub mark: u32,
}

/// Replaces the table in one transaction, so a restart leaves no moment without rules.
pub fn batch(capture: Capture) -> Batch {
    let mut batch = Batch::new();
    let table = || Attributes::default().text(1, TABLE);
    // Deleting a table that is not there is an error, so make sure of it first.
    batch.push("creating the inet table", Command::NewTable, table());
    batch.push("clearing the inet table", Command::DeleteTable, table());
    batch.push("creating the inet table", Command::NewTable, table());

    let mut chain = |step, name, kind, hook, priority: i32, policy, rules: Vec<Rule>| {
        let hook = Attributes::default().number(1, hook).number(2, priority as u32);
        batch.push(step, Command::NewChain, table().text(3, name).nested(4, hook).number(5, policy).text(7, kind));
        for rule in rules {
            batch.push(step, Command::NewRule, table().text(2, name).nested(4, rule.0));
        }
    };
    let rule = Rule::default;
    let own = || vec![rule().mark(capture.mark).verdict(ACCEPT), rule().loopback().verdict(ACCEPT)];
    let exempt = || {
        let mut rules = own();
        rules.push(rule().reply().verdict(ACCEPT));
        // Neighbour and multicast-listener discovery: the kernel's own, and beyond a process without NET_RAW.
        rules.push(rule().protocol(ICMPV6).icmp_types(130, 136).verdict(ACCEPT));
        rules.push(rule().protocol(ICMPV6).icmp_types(143, 143).verdict(ACCEPT));
        rules
    };

    let mut divert = own();
    divert.push(rule().protocol(UDP).port(53).redirect(capture.dns_port));
    divert.push(rule().protocol(TCP).port(53).redirect(capture.dns_port));
    divert.push(rule().protocol(TCP).redirect(capture.tcp_port));
    chain("adding the NAT redirect", "divert", "nat", HOOK_OUTPUT, PRIORITY_NAT, ACCEPT, divert);

    let mut refuse = exempt();
    refuse.push(rule().diverted().verdict(ACCEPT));
    // TCP that missed the redirect is a stray segment; an ICMP error would harm the connection that it came from.
    refuse.push(rule().protocol(TCP).verdict(DROP));
    refuse.push(rule().reject());
    chain("adding the reject rules", "refuse", "filter", HOOK_OUTPUT, PRIORITY_FILTER, DROP, refuse);

    chain("adding the drop rules", "fence", "filter", HOOK_POSTROUTING, PRIORITY_FILTER, DROP, exempt());
    batch
}

/// A rule's expressions. Attribute numbers are those of `linux/netfilter/nf_tables.h`.
#[derive(Default)]
struct Rule(Attributes);

enum Compare {
    Equal = 0,
    NotEqual = 1,
    AtMost = 3,
    AtLeast = 5,
}

fn fields() -> Attributes {
    Attributes::default()
}

fn value(bytes: &[u8]) -> Attributes {
    fields().bytes(1, bytes)
}

impl Rule {
    fn expression(self, name: &str, data: Attributes) -> Self {
        Self(self.0.nested(1, fields().text(1, name).nested(2, data)))
    }

    fn load(self, source: &str, key: u32) -> Self {
        self.expression(source, fields().number(1, REGISTER).number(2, key))
    }

    fn load_transport(self, offset: u32, length: u32) -> Self {
        self.expression("payload", fields().number(1, REGISTER).number(2, 2).number(3, offset).number(4, length))
    }

    fn compare(self, how: Compare, with: &[u8]) -> Self {
        self.expression("cmp", fields().number(1, REGISTER).number(2, how as u32).nested(3, value(with)))
    }

    fn mark(self, mark: u32) -> Self {
        self.load("meta", META_MARK).compare(Compare::Equal, &mark.to_ne_bytes())
    }

    /// Also true of the pod's own address, which is routed over `lo`.
    fn loopback(self) -> Self {
        self.load("meta", META_OUTPUT_INTERFACE).compare(Compare::Equal, &LOOPBACK_INDEX.to_ne_bytes())
    }

    fn protocol(self, protocol: u8) -> Self {
        self.load("meta", META_PROTOCOL).compare(Compare::Equal, &[protocol])
    }

    fn port(self, port: u16) -> Self {
        self.load_transport(2, 2).compare(Compare::Equal, &port.to_be_bytes())
    }

    fn icmp_types(self, first: u8, last: u8) -> Self {
        self.load_transport(0, 1).compare(Compare::AtLeast, &[first]).compare(Compare::AtMost, &[last])
    }

    /// The packet answers a connection that came in from outside.
    fn reply(self) -> Self {
        self.load("ct", CT_DIRECTION).compare(Compare::Equal, &[1])
    }

    fn diverted(self) -> Self {
        const DESTINATION_NAT: u32 = 1 << 5;
        let mask = fields().number(1, REGISTER).number(2, REGISTER).number(3, 4);
        let mask = mask.nested(4, value(&DESTINATION_NAT.to_ne_bytes())).nested(5, value(&[0; 4]));
        self.load("ct", CT_STATUS).expression("bitwise", mask).compare(Compare::NotEqual, &[0; 4])
    }

    fn redirect(self, port: u16) -> Self {
        self.expression("immediate", fields().number(1, REGISTER).nested(2, value(&port.to_be_bytes())))
            .expression("redir", fields().number(1, REGISTER))
    }

    /// "Administratively prohibited", in the packet's own family.
    fn reject(self) -> Self {
        self.expression("reject", fields().number(1, 2).bytes(2, &[3]))
    }

    fn verdict(self, verdict: u32) -> Self {
        self.expression("immediate", fields().number(1, 0).nested(2, fields().nested(2, fields().number(1, verdict))))
    }
}
