//! The pod's packet rules: one `inet` table, so that IPv4 and IPv6 cannot differ.
//!
//! ```text
//! chain arrive (filter, input)       a connection that comes in on an interface other than `lo` is inbound
//! chain zone   (raw, output)         the sidecar's UDP is tracked apart from the agent's
//! chain divert (nat, output)         marked or loopback: accept; port 53: to the DNS port; TCP: to the capture port
//! chain refuse (filter, output)      exempt or diverted: accept; TCP: drop; the rest: reject
//! chain fence  (filter, postrouting) forged or chosen by the agent: drop; exempt: accept; the rest: drop
//! ```
//!
//! `refuse` makes a sender fail at once. `fence` is the guarantee: only after routing is the real interface known,
//! so it also stops a diverted packet from a socket that is bound to a device.
//!
//! With `IPV6_FREEBIND`, any process can send from any address. So neither a packet's source nor its direction in
//! conntrack says who sent it, and a connection is marked when it really crosses the pod's edge.

use std::net::Ipv6Addr;

use outrider_control::pod::port;

use super::netlink::{Attributes, Batch, Command};

/// Exempts the sidecar's own sockets from capture. It uses none of the bits that kube-proxy does.
pub const SOCKET_MARK: u32 = 0x0bd;

const TABLE: &str = "outrider";
const LOOPBACK_INDEX: u32 = 1;
const REGISTER: u32 = 1;
const DROP: u32 = 0;
const ACCEPT: u32 = 1;
const HOOK_INPUT: u32 = 1;
const HOOK_OUTPUT: u32 = 3;
const HOOK_POSTROUTING: u32 = 4;
const PRIORITY_RAW: i32 = -300;
const PRIORITY_NAT: i32 = -100;
const PRIORITY_FILTER: i32 = 0;
const META_MARK: u32 = 3;
const META_INPUT_INTERFACE: u32 = 4;
const META_OUTPUT_INTERFACE: u32 = 5;
const META_FAMILY: u32 = 15;
const META_PROTOCOL: u32 = 16;
const CT_DIRECTION: u32 = 1;
const CT_STATUS: u32 = 2;
const CT_MARK: u32 = 3;
const CT_ZONE: u32 = 17;
const SIDECAR_ZONE: u16 = 0x0bd;
const DIRECTION_ORIGINAL: u8 = 0;
const DIRECTION_REPLY: u8 = 1;
/// The conntrack mark of a connection that came in from outside the pod.
const INBOUND: u32 = 0x0bd1;
/// The conntrack mark of a connection that the sidecar made to the outside.
const OUTBOUND: u32 = 0x0bd2;
const IPV4: u8 = 2;
const IPV6: u8 = 10;
const TCP: u8 = 6;
const UDP: u8 = 17;
const ICMPV6: u8 = 58;
const MLD_V1_REPORT: u8 = 131;
const ROUTER_SOLICITATION: u8 = 133;
const NEIGHBOUR_SOLICITATION: u8 = 135;
const NEIGHBOUR_ADVERTISEMENT: u8 = 136;
const MLD_V2_REPORT: u8 = 143;

/// Replaces the table in one transaction, so a restart leaves no moment without rules.
///
/// `groups` are the multicast groups that the pod may tell its link about.
pub fn batch(groups: &[Ipv6Addr]) -> Batch {
    let mut batch = Batch::new();
    // Deleting a table that is not there is an error, so make sure of it first.
    batch.push("creating the inet table", Command::NewTable, table());
    batch.push("clearing the inet table", Command::DeleteTable, table());
    batch.push("creating the inet table", Command::NewTable, table());

    let mut chain = |step, name, kind, hook, priority, policy, rules| {
        add_chain(&mut batch, step, Chain { name, kind, hook, priority, policy }, rules);
    };
    let rule = Rule::default;
    let own = || vec![rule().mark(SOCKET_MARK).verdict(ACCEPT), rule().loopback().verdict(ACCEPT)];
    let exempt = || {
        let mut rules = own();
        rules.push(rule().direction(DIRECTION_REPLY).connection_mark(INBOUND).verdict(ACCEPT));
        // What IPv6 needs to work on a link. Only the kernel, or a process with NET_RAW, can send these.
        let discovery =
            [ROUTER_SOLICITATION, NEIGHBOUR_SOLICITATION, NEIGHBOUR_ADVERTISEMENT, MLD_V1_REPORT, MLD_V2_REPORT];
        rules.extend(discovery.map(|kind| rule().icmpv6(kind).verdict(ACCEPT)));
        rules
    };

    let from_outside = rule().interface(META_INPUT_INTERFACE, Compare::NotEqual).direction(DIRECTION_ORIGINAL);
    let arrive = vec![from_outside.set_connection_mark(INBOUND)];
    chain("marking inbound connections", "arrive", "filter", HOOK_INPUT, PRIORITY_FILTER, ACCEPT, arrive);

    let mut divert = own();
    divert.push(rule().protocol(UDP).port(53).redirect(port::DNS));
    divert.push(rule().protocol(TCP).port(53).redirect(port::DNS));
    divert.push(rule().protocol(TCP).redirect(port::CAPTURE));
    chain("adding the NAT redirect", "divert", "nat", HOOK_OUTPUT, PRIORITY_NAT, ACCEPT, divert);

    let mut refuse = exempt();
    refuse.push(rule().diverted().verdict(ACCEPT));
    // TCP that missed the redirect is a stray segment; an ICMP error would harm the connection that it came from.
    refuse.push(rule().protocol(TCP).verdict(DROP));
    refuse.push(rule().reject());
    chain("adding the reject rules", "refuse", "filter", HOOK_OUTPUT, PRIORITY_FILTER, DROP, refuse);

    let to_outside = rule().mark(SOCKET_MARK).interface(META_OUTPUT_INTERFACE, Compare::NotEqual);
    let mut fence = drop_leaving_from_loopback();
    fence.push(to_outside.set_connection_mark(OUTBOUND).verdict(ACCEPT));
    fence.extend(drop_forged_packets());
    fence.extend(drop_reports_of_other_groups(groups));
    fence.extend(exempt());
    chain("adding the drop rules", "fence", "filter", HOOK_POSTROUTING, PRIORITY_FILTER, DROP, fence);
    batch
}

/// Conntrack remembers a UDP flow after its socket has closed. A query of the agent's that drew the same port as one of
/// the sidecar's would be taken for that flow, and be rejected instead of diverted.
pub fn zone_batch() -> Batch {
    let mut batch = Batch::new();
    let chain = Chain { name: "zone", kind: "filter", hook: HOOK_OUTPUT, priority: PRIORITY_RAW, policy: ACCEPT };
    let rule = Rule::default().mark(SOCKET_MARK).protocol(UDP).set_original_zone(SIDECAR_ZONE);
    add_chain(&mut batch, "adding a conntrack zone", chain, vec![rule]);
    batch
}

struct Chain {
    name: &'static str,
    kind: &'static str,
    hook: u32,
    priority: i32,
    policy: u32,
}

fn table() -> Attributes {
    Attributes::default().text(1, TABLE)
}

fn add_chain(batch: &mut Batch, step: &'static str, chain: Chain, rules: Vec<Rule>) {
    let Chain { name, kind, hook, priority, policy } = chain;
    let hook = Attributes::default().number(1, hook).number(2, priority as u32);
    batch.push(step, Command::NewChain, table().text(3, name).nested(4, hook).number(5, policy).text(7, kind));
    for rule in rules {
        batch.push(step, Command::NewRule, table().text(2, name).nested(4, rule.0));
    }
}

/// A sidecar with no capability keeps a marked listener on loopback, which would answer a forged source outside.
fn drop_leaving_from_loopback() -> Vec<Rule> {
    let from = |family, offset, prefix: &[u8]| {
        let leaving = Rule::default().interface(META_OUTPUT_INTERFACE, Compare::NotEqual).family(family);
        leaving.load_network(offset, prefix.len() as u32).compare(Compare::Equal, prefix).verdict(DROP)
    };
    vec![from(IPV4, 12, &[127]), from(IPV6, 8, &Ipv6Addr::LOCALHOST.octets())]
}

/// On a connection with the outside, a packet over `lo` poses as the far end: as the sidecar's DNS server, say.
/// ICMP stays, since the kernel reports an unreachable host that way.
fn drop_forged_packets() -> impl Iterator<Item = Rule> {
    let forged = |mark, protocol| Rule::default().loopback().connection_mark(mark).protocol(protocol).verdict(DROP);
    [INBOUND, OUTBOUND].into_iter().flat_map(move |mark| [forged(mark, TCP), forged(mark, UDP)])
}

/// Any process can join a multicast group, and the kernel then sends out the group and the sources that it chose.
/// A rule that reads past the end of a packet does not match, so a shorter report passes.
fn drop_reports_of_other_groups(groups: &[Ipv6Addr]) -> Vec<Rule> {
    // Both versions have a header of this size. Version 2 then has records: 2 bytes, a count of sources, a group.
    const HEADER: u32 = 8;
    const RECORD: u32 = 20;
    let report = |version| Rule::default().icmpv6(version);
    let other_group = |version, offset| {
        let loaded = report(version).load_transport(offset, 16);
        groups.iter().fold(loaded, |rule, group| rule.compare(Compare::NotEqual, &group.octets())).verdict(DROP)
    };
    let mut rules = vec![other_group(MLD_V1_REPORT, HEADER)];
    let end = HEADER + RECORD * groups.len() as u32;
    for record in (HEADER..end).step_by(RECORD as usize) {
        let sources = report(MLD_V2_REPORT).load_transport(record + 2, 2);
        rules.push(sources.compare(Compare::NotEqual, &[0; 2]).verdict(DROP));
        rules.push(other_group(MLD_V2_REPORT, record + 4));
    }
    rules.push(report(MLD_V2_REPORT).load_transport(end, 1).verdict(DROP));
    rules
}

/// A rule's expressions. Attribute numbers are those of `linux/netfilter/nf_tables.h`.
#[derive(Default)]
struct Rule(Attributes);

enum Compare {
    Equal = 0,
    NotEqual = 1,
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

    fn load_network(self, offset: u32, length: u32) -> Self {
        self.expression("payload", fields().number(1, REGISTER).number(2, 1).number(3, offset).number(4, length))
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
        self.interface(META_OUTPUT_INTERFACE, Compare::Equal)
    }

    fn interface(self, key: u32, to_loopback: Compare) -> Self {
        self.load("meta", key).compare(to_loopback, &LOOPBACK_INDEX.to_ne_bytes())
    }

    fn family(self, family: u8) -> Self {
        self.load("meta", META_FAMILY).compare(Compare::Equal, &[family])
    }

    fn protocol(self, protocol: u8) -> Self {
        self.load("meta", META_PROTOCOL).compare(Compare::Equal, &[protocol])
    }

    fn port(self, port: u16) -> Self {
        self.load_transport(2, 2).compare(Compare::Equal, &port.to_be_bytes())
    }

    fn icmpv6(self, kind: u8) -> Self {
        self.protocol(ICMPV6).load_transport(0, 1).compare(Compare::Equal, &[kind])
    }

    fn direction(self, direction: u8) -> Self {
        self.load("ct", CT_DIRECTION).compare(Compare::Equal, &[direction])
    }

    fn connection_mark(self, mark: u32) -> Self {
        self.load("ct", CT_MARK).compare(Compare::Equal, &mark.to_ne_bytes())
    }

    fn set_connection_mark(self, mark: u32) -> Self {
        self.expression("immediate", fields().number(1, REGISTER).nested(2, value(&mark.to_ne_bytes())))
            .expression("ct", fields().number(2, CT_MARK).number(4, REGISTER))
    }

    /// Replies stay in the default zone, and so still find their flow.
    fn set_original_zone(self, zone: u16) -> Self {
        self.expression("immediate", fields().number(1, REGISTER).nested(2, value(&zone.to_ne_bytes())))
            .expression("ct", fields().number(2, CT_ZONE).bytes(3, &[DIRECTION_ORIGINAL]).number(4, REGISTER))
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
