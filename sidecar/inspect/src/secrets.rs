//! The values of Secrets, joined with what the plan says about each.

use std::collections::BTreeMap;

use foldhash::HashMap;
use outrider_native::known::{KnownSecrets, MIN_SECRET_LEN};
use outrider_policy::{GuardKind, HostSet, Plan, brokered_placeholder};

use crate::json::opens_container;

type Secrets = BTreeMap<String, BTreeMap<String, Vec<u8>>>;

/// The values of Secrets. It has no `Debug`, so that it can't be logged.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct SecretValues {
    /// By Secret name, then key: those that policies name in `secretRefs` or `brokeredCredentials`.
    pub named: BTreeMap<String, BTreeMap<String, Vec<u8>>>,
    /// Likewise, every Secret that the pod's own containers use, for `fromPod`.
    pub pod: BTreeMap<String, BTreeMap<String, Vec<u8>>>,
}

/// A Secret's value that is not guarded or brokered, though a policy asks for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SecretNotice {
    Missing { secret: String, key: Option<String> },
    TooShort { secret: String, key: String },
}

/// One distinct value.
pub struct Known {
    /// `SECRET/KEY`, which is the rule of its findings.
    pub name: String,
    /// Each guard that watches for it, with the hosts that it is for, if it is tied to any.
    pub uses: Vec<(usize, HostSet)>,
    /// The brokered credential that it is the value of.
    pub brokered: Option<usize>,
    pub is_json: bool,
}

pub struct BrokeredValue {
    pub placeholder: String,
    /// None while its Secret or key is missing.
    pub value: Option<Vec<u8>>,
}

pub struct SecretSet {
    pub matcher: KnownSecrets,
    pub known: Vec<Known>,
    /// In the order of the plan's.
    pub brokered: Vec<BrokeredValue>,
    pub notices: Vec<SecretNotice>,
    /// Whether any value is JSON, or has a form's separators, and so can span several texts.
    pub spans_json: bool,
    pub spans_form: bool,
}

#[derive(Default)]
struct Collector<'a> {
    places: HashMap<&'a [u8], usize>,
    values: Vec<&'a [u8]>,
    known: Vec<Known>,
    notices: Vec<SecretNotice>,
}

impl<'a> Collector<'a> {
    fn entry(&mut self, secret: &str, key: &str, value: &'a [u8]) -> &mut Known {
        let value = value.trim_ascii();
        let place = *self.places.entry(value).or_insert_with(|| {
            let (name, is_json) = (format!("{secret}/{key}"), opens_container(value));
            self.known.push(Known { name, uses: Vec::new(), brokered: None, is_json });
            self.values.push(value);
            self.values.len() - 1
        });
        &mut self.known[place]
    }

    /// An entry that a policy asks for, and so is worth a notice if it can't be matched.
    fn wanted(&mut self, secret: &str, key: &str, value: &'a [u8]) -> &mut Known {
        if value.trim_ascii().len() < MIN_SECRET_LEN {
            self.notices.push(SecretNotice::TooShort { secret: secret.into(), key: key.into() });
        }
        self.entry(secret, key, value)
    }

    fn look_up(&mut self, secrets: &'a Secrets, secret: &str, key: &str) -> Option<&'a [u8]> {
        let value = secrets.get(secret).and_then(|keys| keys.get(key));
        if value.is_none() {
            let key = secrets.contains_key(secret).then(|| key.into());
            self.notices.push(SecretNotice::Missing { secret: secret.into(), key });
        }
        value.map(Vec::as_slice)
    }
}

fn all(secrets: &Secrets) -> impl Iterator<Item = (&str, &str, &[u8])> {
    secrets.iter().flat_map(|(name, keys)| keys.iter().map(move |(key, value)| (&**name, &**key, &**value)))
}

impl SecretSet {
    pub fn new(plan: &Plan, values: &SecretValues) -> Self {
        let mut collector = Collector::default();
        for (guard, planned) in plan.guards.iter().enumerate() {
            let GuardKind::Secrets { from_pod, refs } = &planned.kind else { continue };
            for reference in refs {
                let present = values.named.get(&reference.name);
                if present.is_none() {
                    collector.notices.push(SecretNotice::Missing { secret: reference.name.clone(), key: None });
                }
                let every = present.filter(|_| reference.keys.is_empty()).into_iter().flat_map(BTreeMap::keys);
                for key in reference.keys.iter().chain(every) {
                    if let Some(value) = collector.look_up(&values.named, &reference.name, key) {
                        collector.wanted(&reference.name, key, value).uses.push((guard, reference.hosts.clone()));
                    }
                }
            }
            for (secret, key, value) in all(&values.pod).filter(|_| *from_pod) {
                collector.wanted(secret, key, value).uses.push((guard, HostSet::default()));
            }
        }
        let brokered = plan.brokered.iter().enumerate().map(|(at, planned)| {
            let (secret, key) = (&planned.secret.name, &planned.secret.key);
            let value = collector.look_up(&values.named, secret, key);
            if let Some(value) = value {
                collector.wanted(secret, key, value).brokered.get_or_insert(at);
            }
            BrokeredValue {
                placeholder: brokered_placeholder(&planned.env),
                value: value.map(|it| it.trim_ascii().into()),
            }
        });
        let brokered = brokered.collect();
        // No guard watches for the rest, but custom guards, approvers and reports must not be shown them.
        for (secret, key, value) in all(&values.named).chain(all(&values.pod)) {
            collector.entry(secret, key, value);
        }
        let Collector { values, known, mut notices, .. } = collector;
        notices.sort();
        notices.dedup();
        Self {
            matcher: KnownSecrets::new(&values),
            spans_json: known.iter().any(|known| known.is_json),
            spans_form: values.iter().any(|value| has_form_separator(value)),
            known,
            brokered,
            notices,
        }
    }
}

pub fn has_form_separator(text: &[u8]) -> bool {
    memchr::memchr3(b'&', b'=', b'?', text).is_some()
}
