//! What to tell users: a replica's reports, and the status of each policy and override. Pure.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use outrider_api::{
    OverridePhase, OverrideStatus, PodCounts, PodEntry, PodGroup, PolicyStatus, READY, ROLLED_OUT, Reported,
};
use outrider_control::Report;
use outrider_control::display::abridge;
use outrider_policy::OverrideMode;
use serde_json::{Value, json};

use super::{Desired, Resolved};
use crate::observe::{Identity, OverrideObject};
use crate::pod::Needs;

/// How many pods a status names.
const MAX_NAMED_PODS: usize = 20;
/// How much text from sidecars one report holds. A whole fleet can have the same warning, and an object has 1.5 MiB.
const MAX_NOTE_BYTES: usize = 128 * 1024;
/// Every replica holds every report, so these are far below what an object could take.
const MAX_SPEC_BYTES: usize = 16 * 1024;
const MAX_SPECS_BYTES: usize = 48 * 1024;

/// The groups of each namespace's `GuardReport`, from the reports that sidecars sent to this replica.
/// `stamps` are those that new pods get.
pub fn groups(
    desired: &Desired,
    reports: &HashMap<String, Report>,
    stamps: &[String],
) -> BTreeMap<String, Vec<PodGroup>> {
    let mut namespaces = BTreeMap::<String, Vec<PodGroup>>::new();
    let (mut positions, mut note_bytes) = (HashMap::new(), HashMap::<_, usize>::new());
    for (uid, placement) in &desired.pods {
        let Some(report) = reports.get(uid) else { continue };
        let assignment = &placement.assignment;
        let groups = namespaces.entry(placement.pod.namespace.clone()).or_default();
        let at = *positions.entry(std::sync::Arc::as_ptr(assignment)).or_insert_with(|| {
            let policies = assignment.policies.iter().filter_map(|uid| desired.policies.get(uid));
            let overrides = assignment.overrides.iter().filter_map(|uid| desired.overrides.get(uid));
            let mut group = PodGroup {
                digest: assignment.digest.clone(),
                waiting: assignment.waiting.clone(),
                policies: policies.map(|policy| policy.object.id.label()).collect(),
                overrides: overrides.map(|object| object.id.label()).collect(),
                relaxed: assignment
                    .overrides
                    .iter()
                    .filter_map(|uid| desired.overrides.get(uid))
                    .any(|it| is_audit(it)),
                pods: Vec::new(),
            };
            group.policies.sort();
            group.overrides.sort();
            groups.push(group);
            groups.len() - 1
        });
        let (refused, used) = (report.refused.as_ref().map(|r| &r.reason), note_bytes.entry(&placement.pod.namespace));
        let used = used.or_default();
        let locked = assignment.locked_by(report);
        *used += report.warnings.iter().chain(refused).chain(&locked).map(String::len).sum::<usize>();
        let room = *used <= MAX_NOTE_BYTES;
        groups[at].pods.push(PodEntry {
            uid: uid.clone(),
            changed_at: report.changed_at,
            version: report.version.clone(),
            running: report.digest.clone(),
            refused: refused.map(|reason| if room { reason.clone() } else { "see its log".to_owned() }),
            locked: locked.map(|cause| if room { cause } else { "a cause in its log".to_owned() }),
            needs_restart: placement.pod.lacks(&assignment.needs),
            has_old_settings: !stamps.contains(&placement.pod.settings_stamp),
            warnings: if room { report.warnings.clone() } else { Vec::new() },
        });
    }
    namespaces
}

fn is_audit(object: &OverrideObject) -> bool {
    object.parsed.as_ref().is_ok_and(|(parsed, _)| parsed.spec.mode == OverrideMode::Audit)
}

/// The spec in force of each policy and override as JSON, by its namespace and Kind/name.
#[derive(Default)]
pub struct Specs(HashMap<(Option<String>, String), Shown>);

struct Shown {
    /// A policy's, by which a large one is cut only once.
    digest: Option<String>,
    json: Option<String>,
}

impl Specs {
    pub fn follow(&mut self, desired: &Desired) {
        let mut before = std::mem::take(&mut self.0);
        let mut add = |id: &Identity, digest: Option<String>, spec: &dyn Fn() -> Value| {
            let key = (id.namespace.clone(), id.label());
            let known = before.remove(&key).filter(|shown| digest.is_some() && shown.digest == digest);
            let cut = || abridge(&spec().to_string(), MAX_SPEC_BYTES).map(|abridged| abridged.json);
            self.0.insert(key, known.unwrap_or_else(|| Shown { json: cut(), digest }));
        };
        for policy in desired.policies.values() {
            policy.in_force.iter().for_each(|it| add(&policy.object.id, policy.digest.clone(), &|| json!(it.spec)));
        }
        for object in desired.overrides.values() {
            object.parsed.iter().for_each(|(parsed, _)| add(&object.id, None, &|| json!(parsed.spec)));
        }
    }

    /// Those that a namespace's groups name, as far as its report has room. The cluster's come first.
    pub fn named_in(&self, namespace: &str, groups: &[PodGroup]) -> BTreeMap<String, String> {
        let named = groups.iter().flat_map(|group| group.policies.iter().chain(&group.overrides));
        let mut room = MAX_SPECS_BYTES;
        let fitting = BTreeSet::from_iter(named).into_iter().filter_map(|label| {
            let shown = [None, Some(namespace.into())].into_iter().find_map(|it| self.0.get(&(it, label.clone())))?;
            room = room.checked_sub(shown.json.as_ref()?.len())?;
            Some((label.clone(), shown.json.clone()?))
        });
        fitting.collect()
    }
}

/// How far one policy or override has reached its pods.
#[derive(Clone, Debug, Default)]
pub struct Rollout {
    pub counts: PodCounts,
    needs_restart: Vec<String>,
    refused: Option<String>,
}

/// The rollout of each policy and override that selects a pod, by UID.
pub fn rollouts<'a>(desired: &'a Desired, entries: &HashMap<&str, Reported>) -> HashMap<&'a str, Rollout> {
    let needs = |policy: &Resolved| Needs::of(policy.in_force.iter().map(|policy| &*policy.spec));
    let needs: HashMap<_, _> = desired.policies.iter().map(|(uid, policy)| (uid, needs(policy))).collect();
    let mut rollouts = HashMap::<_, Rollout>::new();
    for (uid, placement) in &desired.pods {
        let (pod, assignment) = (&placement.pod, &placement.assignment);
        let entry = entries.get(uid.as_str()).map(|reported| reported.entry);
        let current = !assignment.too_large
            && entry.is_some_and(|entry| entry.running.is_some() && entry.running == assignment.digest);
        let too_large = assignment.waiting.as_ref().filter(|_| assignment.too_large);
        let refused = too_large.or_else(|| entry?.refused.as_ref()).filter(|_| !current);
        for object in assignment.policies.iter().chain(&assignment.overrides) {
            // A Lockdown is in force on a locked pod, whatever its sidecar makes of the rest of the bundle.
            let obeyed = entry.is_some_and(|entry| entry.locked.is_some())
                && !assignment.too_large
                && assignment.lockdowns.iter().any(|term| term.uid == *object);
            let rollout = rollouts.entry(object.as_str()).or_default();
            rollout.counts.selected += 1;
            rollout.counts.current += u32::from(current || obeyed);
            rollout.counts.bypassable += u32::from(pod.bypassable);
            if needs.get(object).is_some_and(|needs| pod.lacks(needs).is_some()) {
                rollout.needs_restart.push(pod.id.name.clone());
            }
            if let Some(reason) = refused.filter(|_| !obeyed) {
                rollout.refused.get_or_insert_with(|| format!("pod {}/{}: {reason}", pod.namespace, pod.id.name));
            }
        }
    }
    rollouts
}

pub fn policy_status(policy: &Resolved, rollout: &Rollout, now: Timestamp) -> PolicyStatus {
    let conditions = Conditions { old: &policy.object.status.conditions, generation: policy.object.id.generation, now };
    let (ready, rolled_out) = match &policy.problem {
        None => (conditions.make(READY, true, "Compiled", String::new()), conditions.rolled_out(rollout)),
        Some(problem) => {
            let kept = match &policy.good {
                Some(good) => format!("what it replaces stays in force from generation {}", good.generation),
                None => "no earlier generation can stand in for it".to_owned(),
            };
            let ready = conditions.make(READY, false, problem.reason, problem.message.clone());
            (ready, conditions.make(ROLLED_OUT, false, "NotReady", format!("part of this is not usable; {kept}")))
        }
    };
    let mut needs_restart = rollout.needs_restart.clone();
    needs_restart.sort();
    needs_restart.truncate(MAX_NAMED_PODS);
    let old = &policy.object.status;
    let held = policy.hold == super::Hold::Everybody;
    PolicyStatus {
        observed_generation: Some(conditions.generation),
        // While pods are held, this is the next replica's only evidence that they run something.
        digest: if held { old.digest.clone() } else { policy.digest.clone() },
        last_good: match &policy.good {
            _ if held => Some(old.last_good.clone().unwrap_or_default()),
            good => good.as_ref().filter(|_| policy.problem.is_some()).map(|good| good.to_status()),
        },
        conditions: vec![ready, rolled_out],
        pods: rollout.counts,
        needs_restart,
        modules: policy.modules.clone(),
    }
}

pub fn override_status(object: &OverrideObject, rollout: &Rollout, now: Timestamp) -> OverrideStatus {
    let conditions = Conditions { old: &object.status.conditions, generation: object.id.generation, now };
    let inactive = |reason, message| conditions.make(ROLLED_OUT, false, reason, message);
    let (phase, condition) = match &object.parsed {
        Ok((_, end)) if *end > now && rollout.counts.selected == 0 => {
            (OverridePhase::Active, inactive("NoPods", "it selects no guarded pod".into()))
        }
        Ok((_, end)) if *end > now => (OverridePhase::Active, conditions.rolled_out(rollout)),
        Ok(_) => (OverridePhase::Expired, inactive("Expired", String::new())),
        Err(message) => (OverridePhase::Invalid, inactive("Invalid", message.clone())),
    };
    OverrideStatus {
        observed_generation: Some(conditions.generation),
        phase: Some(phase),
        expires_at: object.parsed.as_ref().ok().map(|(_, end)| whole_seconds(*end)),
        conditions: vec![condition],
        pods: rollout.counts,
    }
}

/// Kubernetes keeps no fractions, and a status that never reads back equal would be written for ever.
pub fn whole_seconds(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

struct Conditions<'a> {
    old: &'a [Condition],
    generation: i64,
    now: Timestamp,
}

impl Conditions<'_> {
    fn make(&self, kind: &str, holds: bool, reason: &str, message: String) -> Condition {
        let status = if holds { "True" } else { "False" };
        let unchanged = self.old.iter().find(|old| old.type_ == kind && old.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: crate::text::clip(&message, 2048).to_owned(),
            observed_generation: Some(self.generation),
            last_transition_time: unchanged.map_or(whole_seconds(self.now), |old| old.last_transition_time.clone()),
        }
    }

    fn rolled_out(&self, rollout: &Rollout) -> Condition {
        let PodCounts { selected, current, bypassable } = rollout.counts;
        let mut count = format!("{current} of {selected} pods run it");
        if bypassable > 0 {
            count += &format!("; {bypassable} can bypass the sidecar");
        }
        let (holds, reason, message) = match (&rollout.refused, rollout.needs_restart.len()) {
            (Some(refusal), _) => (false, "Refused", format!("{count}; {refusal}")),
            _ if current < selected => (false, "InProgress", count),
            (_, 0) => (true, "Complete", count),
            (_, pods) => (false, "NeedsRestart", format!("{pods} pods need a restart to get a Secret or a variable")),
        };
        self.make(ROLLED_OUT, holds, reason, message)
    }
}
