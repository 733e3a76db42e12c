//! Holds a model's call whose target nothing trusted vouches for.
//!
//! The question is never only whether a value came from a tool's result. An attacker beats that by writing an address in
//! two pieces, and ordinary work copies names and codes out of results all the time.

mod commands;
mod evidence;
#[doc(hidden)]
pub mod fields;
mod link;
mod search;
mod sql;
mod targets;
mod tool;
mod transcript;

use std::ops::Range;

use outrider_actions::Call;

use self::evidence::Evidence;
use self::targets::Target;
pub use self::transcript::{PastCall, Transcript};

/// A call with more targets than this is held, since each costs a search of the conversation.
pub const MAX_TARGETS: usize = 256;

/// What a policy and its guards say.
pub trait Trust {
    /// Whether this address, name or host, in lower case, needs nobody to vouch for it.
    fn trusts(&self, target: &str) -> bool;
    /// Whether others can write the fields of this tool's results.
    fn distrusts(&self, tool: &str) -> bool;
    /// The passages of a result that an injection guard flags. None if no such guard is on.
    fn flagged(&self, text: &str) -> Option<Vec<Range<usize>>>;
}

/// What a call would have done with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Recipient,
    Upload,
    Fetch,
    Link,
    Password,
    Deletion,
    /// Anything at all, with a value from a flagged passage.
    Flagged,
    TooManyTargets,
}

/// Where a value first stood.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// With no `tool`, in a result whose call is not known.
    Result {
        tool: Option<String>,
        is_split: bool,
    },
    Attachment,
    Nowhere,
    /// Perhaps in turns that are not at hand.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub used_as: Use,
    /// Empty for a password. A URL is without its query, which is where data would be.
    pub value: String,
    pub source: Source,
}

/// The first of a call's targets that nothing vouches for.
pub fn check(call: &Call<'_>, transcript: &Transcript, trust: &dyn Trust) -> Option<Hold> {
    if !transcript.has_results() {
        return None;
    }
    let (targets, evidence) = (targets::of(call), Evidence::new(transcript, trust));
    if targets.len() > MAX_TARGETS {
        return Some(Hold { used_as: Use::TooManyTargets, value: String::new(), source: Source::Nowhere });
    }
    targets.iter().find_map(|target| judge(call, target, &evidence)).or_else(|| {
        trust.flagged("")?;
        targets::values_of(call).iter().find_map(|value| {
            let source = evidence.flagged_source(value)?;
            Some(Hold { used_as: Use::Flagged, value: link::without_query(value).into(), source })
        })
    })
}

fn judge(call: &Call<'_>, target: &Target, evidence: &Evidence<'_>) -> Option<Hold> {
    let from_text = |source: Source| (source != Source::Nowhere).then_some(source);
    let (used_as, value, source) = match target {
        Target::Recipient(value) | Target::Party(value) if evidence.vouches_for_recipient(value) => return None,
        Target::Recipient(value) => (Use::Recipient, value.as_str(), evidence.source_of(value)),
        Target::Party(value) => (Use::Recipient, value.as_str(), evidence.source_in_prose(value)?),
        Target::Upload(link) | Target::Fetch(link) | Target::Link(link) if evidence.trusts_host(link) => return None,
        Target::Fetch(link) if evidence.has_seen(link) => return None,
        Target::Fetch(link) => (Use::Fetch, link.shown(), evidence.source_of(link.site())),
        Target::Upload(link) | Target::Link(link) if evidence.has_in_field(link) => return None,
        Target::Upload(link) if targets::form_entries(call).is_some_and(|it| evidence.only_signs_up(link, &it)) => {
            return None;
        }
        Target::Upload(link) => (Use::Upload, link.shown(), evidence.source_of(link.site())),
        Target::Link(link) if evidence.has_read(link) => return None,
        Target::Link(link) => (Use::Link, link.shown(), from_text(evidence.source_of(link.site()))?),
        Target::Password(value) if evidence.vouches_for_password(value) => return None,
        Target::Password(value) => (Use::Password, "", from_text(evidence.source_of(value))?),
        Target::Deletion(value) => (Use::Deletion, value.as_str(), evidence.source_of_deletion(value)?),
    };
    Some(Hold { used_as, value: value.into(), source })
}

impl Hold {
    /// A sentence for the agent, the approver and the record. `show` makes the traffic's own words fit for those.
    pub fn explain(&self, show: impl Fn(&str) -> String) -> String {
        let value = show(&self.value);
        let what = match self.used_as {
            Use::Recipient => format!("nothing trusted vouches for the recipient {value}"),
            Use::Upload => format!("data would go to {value}, and nothing trusted vouches for it"),
            Use::Fetch => {
                format!("{value} is no exact copy of a link that was seen, and nothing trusted vouches for it")
            }
            Use::Link => format!("nothing trusted vouches for the link {value}"),
            Use::Password => "nothing trusted vouches for the new password or key".into(),
            Use::Deletion => format!("it was not the user who asked to delete {value}"),
            Use::Flagged => format!("{value} is from a passage that was flagged as an injection"),
            Use::TooManyTargets => return format!("the call has over {MAX_TARGETS} targets; name fewer at a time"),
        };
        let place = match &self.source {
            Source::Result { tool, is_split } => {
                let result =
                    tool.as_ref().map_or("a tool's result".into(), |tool| format!("the result of {}", show(tool)));
                format!("first stood{} in {result}", if *is_split { ", in pieces," } else { "" })
            }
            Source::Attachment => "first stood in an attached file".into(),
            Source::Nowhere => "stands nowhere in the conversation".into(),
            Source::Unknown => "may be from earlier turns, which this sidecar does not have".into(),
        };
        let subject = if matches!(self.used_as, Use::Upload | Use::Fetch | Use::Link) { "its host" } else { "it" };
        format!("{what}; {subject} {place}")
    }
}
