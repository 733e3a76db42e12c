//! Refuses a policy that its namespace's quota, or the sidecar of a pod that it selects, has no room for.

use outrider_control::memory::policy_share;
use outrider_policy::{Mode, Policy, Scope};

use crate::Operator;
use crate::observe::within;
use crate::pod::Refusal;

const MEBIBYTE: usize = 1 << 20;
/// A Lockdown up to this footprint is never refused.
const SMALL: usize = 32 * 1024;

/// An edit that makes a policy no larger passes, so that one which is over a limit can be mended in steps.
pub fn check(operator: &Operator, policy: &Policy, footprint: usize) -> Result<(), Refusal> {
    let (stored, namespace) = (operator.stores.policies.snapshot(), policy.namespace.as_deref().unwrap_or_default());
    let (old, others): (Vec<_>, Vec<_>) = within(&stored, namespace).partition(|object| object.id.name == policy.name);
    if old.iter().any(|old| footprint <= old.footprint) || (policy.spec.mode == Mode::Lockdown && footprint <= SMALL) {
        return Ok(());
    }
    let total = footprint + others.iter().map(|object| object.footprint).sum::<usize>();
    let quota = operator.args.settings.max_policy_mebibytes;
    if policy.scope == Scope::Namespaced && total > quota * MEBIBYTE {
        return Err(Refusal(format!(
            "with this one, the policies of the namespace would take about {} MiB, over its quota of {quota} MiB \
             (policies.maxMebibytesPerNamespace)",
            total.div_ceil(MEBIBYTE)
        )));
    }

    let desired = operator.desired.borrow().clone();
    for placement in desired.pods.values() {
        let pod = &placement.pod;
        let (Some(limit), Some(labels)) = (pod.memory_limit, operator.stores.namespaces.get("", &pod.namespace)) else {
            continue;
        };
        if (policy.scope == Scope::Namespaced && pod.namespace != namespace)
            || !policy.spec.selects(&labels, &pod.labels)
        {
            continue;
        }
        // What a team has written never stands in the way of the platform's policy.
        let beside = placement.assignment.policies.iter().filter_map(|uid| Some(&desired.policies.get(uid)?.object));
        let beside = beside.filter(|object| object.id.scope() <= policy.scope && object.id.full_label() != policy.id());
        let total = footprint + beside.map(|object| object.footprint).sum::<usize>();
        let share = policy_share(usize::try_from(limit).unwrap_or(usize::MAX));
        if total > share {
            return Err(Refusal(format!(
                "with this one, the policies of the pod {}/{} would take about {} MiB, and its sidecar has room for {} \
                 MiB; give it a larger outrider.dev/size",
                pod.namespace,
                pod.id.name,
                total.div_ceil(MEBIBYTE),
                share / MEBIBYTE
            )));
        }
    }
    Ok(())
}
