//! The values of Secrets, joined with what the plan says about each.

use std::collections::BTreeMap;

use foldhash::HashMap;
use outrider_native::known::{KnownSecrets, MIN_SECRET_LEN};
use outrider_policy::{GuardKind, HostSet, Plan, brokered_placeholder};

use crate::json::opens_container;
use crate::state::secret_parts::secret_parts;

type Secrets = BTreeMap<String, BTreeMap<String, Vec<u8>>>;

/// The values of Secrets. It has no `Debug`, so that it can't be logged.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct SecretValues {
    /// By Secret name, then key: those that policies name in `secretRefs` or `brokeredCredentials`.
    pub named: BTreeMap<String, BTreeMap<String, Vec<u8>>>,
    /// Likewise, every Secret that the pod's own containers use, for `fromPod`.
    pub pod: BTreeMap<String, BTreeMap<String, Vec<u8>>>,
    /// What keys held before a rotation. These are guarded like the current values, and never brokered.
    pub former: Vec<FormerValue>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct FormerValue {
    pub secret: String,
    pub key: String,
    pub value: Vec<u8>,
    pub is_of_pod: bool,
}

impl SecretValues {
    fn former_where(&self, wanted: impl Fn(&FormerValue) -> bool) -> impl Iterator<Item = (&str, &str, &[u8])> {
        let matchable = self.former.iter().filter(|old| old.value.trim_ascii().len() >= MIN_SECRET_LEN);
        matchable.filter(move |old| wanted(old)).map(|old| (&*old.secret, &*old.key, &*old.value))
    }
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
    /// The pod's own containers can read it.
    pub is_of_pod: bool,
    /// It could be a password or a token, unlike a private key or a file.
    pub logs_in: bool,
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
    /// The values that are one word each, and so may be keys that the agent signs with.
    pub words: Vec<String>,
    pub notices: Vec<SecretNotice>,
    /// The guards that have any value to watch for.
    pub watchers: Vec<usize>,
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
            let logs_in = !is_json && !value.contains(&b'\n') && memchr::memmem::find(value, b"://").is_none();
            self.known.push(Known { name, uses: Vec::new(), brokered: None, is_json, is_of_pod: false, logs_in });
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

/// What is secret in these Secrets, each part with its Secret's name and its key.
fn parts_of<'a>(
    secrets: &'a Secrets,
    former: impl Iterator<Item = (&'a str, &'a str, &'a [u8])>,
) -> Vec<(&'a str, &'a str, Vec<u8>)> {
    let keys = secrets.iter().flat_map(|(name, keys)| keys.iter().map(move |(key, value)| (&**name, &**key, &**value)));
    let keys = keys.chain(former);
    keys.flat_map(|(name, key, value)| secret_parts(name, key, value).into_iter().map(move |part| (name, key, part)))
        .collect()
}

impl SecretSet {
    pub fn new(plan: &Plan, values: &SecretValues) -> Self {
        let named_parts = parts_of(&values.named, values.former_where(|_| true));
        let pod_parts = parts_of(&values.pod, values.former_where(|old| old.is_of_pod));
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
                let has_key = |key: &String| reference.keys.is_empty() || reference.keys.contains(key);
                for (secret, key, value) in values.former_where(|old| old.secret == reference.name && has_key(&old.key))
                {
                    collector.entry(secret, key, value).uses.push((guard, reference.hosts.clone()));
                }
            }
            for (secret, key, value) in pod_parts.iter().filter(|_| *from_pod) {
                collector.wanted(secret, key, value).uses.push((guard, HostSet::default()));
            }
        }
        let brokered = plan.brokered.iter().enumerate().map(|(at, planned)| {
            let (secret, key) = (&planned.secret.name, &planned.secret.key);
            let value = collector.look_up(&values.named, secret, key);
            if let Some(value) = value {
                collector.wanted(secret, key, value).brokered.get_or_insert(at);
            }
            for (secret, key, value) in values.former_where(|old| old.secret == *secret && old.key == *key) {
                collector.entry(secret, key, value).brokered.get_or_insert(at);
            }
            BrokeredValue {
                placeholder: brokered_placeholder(&planned.env),
                value: value.map(|it| it.trim_ascii().into()),
            }
        });
        let brokered = brokered.collect();
        // No guard watches for the rest, but custom guards, approvers and reports must not be shown them.
        for (secret, key, value) in &named_parts {
            collector.entry(secret, key, value);
        }
        for (secret, key, value) in &pod_parts {
            collector.entry(secret, key, value).is_of_pod = true;
        }
        let Collector { values, known, mut notices, .. } = collector;
        notices.sort();
        notices.dedup();
        let mut watchers: Vec<_> = known.iter().flat_map(|known| &known.uses).map(|(guard, _)| *guard).collect();
        watchers.sort_unstable();
        watchers.dedup();
        let words = values.iter().filter(|value| value.len() <= 128 && value.iter().all(u8::is_ascii_graphic));
        Self {
            words: words.map(|word| String::from_utf8_lossy(word).into()).collect(),
            watchers,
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
