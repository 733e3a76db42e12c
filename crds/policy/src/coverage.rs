//! Which hosts a guard or a tool rule covers, when a name such as `files.tools` may be a Service or a public domain.
//!
//! Where the egress rules let such a name out only as a Service, it counts as that Service. Elsewhere only its address
//! tells, which comes after guards and tool rules have run; [`crate::Egress::address`] then refuses what they missed.

use std::sync::Arc;

use crate::decision::Ruling;
use crate::host::{Host, HostSet};
use crate::network::Cluster;

/// The two-label names that can reach nothing but a Service.
#[derive(Debug)]
pub(crate) struct SureServices {
    pub cluster: Cluster,
    /// For each enforced `defaultAction: Deny`, the hosts that get past it as they are spelt.
    pub openings: Vec<HostSet>,
}

impl SureServices {
    fn full_name(&self, host: &Host) -> Option<Host> {
        let name = host.name().filter(|name| name.split('.').count() == 2)?;
        if self.openings.iter().all(|opening| opening.matches(host)) {
            return None;
        }
        self.cluster.full_name(name).map(Host::Name)
    }
}

/// A `hosts` list, less an `exceptHosts` list. With no `hosts`, it starts from every host.
#[derive(Clone, Debug)]
pub(crate) struct Coverage {
    hosts: HostSet,
    except: HostSet,
    sure: Option<Arc<SureServices>>,
}

impl Coverage {
    pub fn new(hosts: HostSet, except: HostSet) -> Self {
        Self { hosts, except, sure: None }
    }

    /// Whether only the listed hosts are covered.
    pub fn is_narrowed(&self) -> bool {
        !self.hosts.is_empty()
    }

    pub fn excepts(&self, host: &Host) -> bool {
        self.except.matches(host)
    }

    pub fn covers(&self, host: &Host) -> bool {
        let full_name = self.sure.as_ref().and_then(|sure| sure.full_name(host));
        let is_in = |list: &HostSet| list.matches(host) || full_name.iter().any(|name| list.matches(name));
        (!self.is_narrowed() || is_in(&self.hosts)) && !is_in(&self.except)
    }

    /// From now on, covers sure Services by their short names too. `ruling` answers a short name that still slips by.
    pub fn watch(&mut self, sure: &Arc<SureServices>, ruling: Ruling) -> Option<Watched> {
        self.is_narrowed().then(|| {
            self.sure = Some(sure.clone());
            Watched { coverage: self.clone(), ruling }
        })
    }
}

/// A guard or a tool rule that no name of a Service may get around.
#[derive(Debug)]
pub(crate) struct Watched {
    coverage: Coverage,
    ruling: Ruling,
}

impl Watched {
    pub const REASON: &str = "this short name leads to a Service that a guard's or tool rule's hosts cover by its full \
        name; call the Service by a name with .svc, or list the short name in those hosts";

    /// The objection, if traffic to `service` went unjudged because it was addressed to `spelt`.
    pub fn missed(&self, spelt: &Host, service: &Host) -> Option<Ruling> {
        let excepted = self.coverage.except.matches(spelt);
        (self.coverage.covers(service) && !self.coverage.covers(spelt) && !excepted).then(|| self.ruling.clone())
    }
}
