//! Follows each chain from segment to segment, and says where it was edited, has a gap or is not signed.

use std::collections::HashMap;

use outrider_audit::Checkpoint;
use outrider_control::archive::{Chain, Summary};

use crate::Owner;

const MAX_PROBLEMS: usize = 100;

/// Records that have been found to follow on from each other.
pub(crate) struct Run {
    pub chain: String,
    pub first: u64,
    /// The hash before its first record's, and then each record's.
    pub hashes: Vec<[u8; 64]>,
    pub checkpoint: Option<Checkpoint>,
}

struct Followed {
    owner: Owner,
    last: u64,
    hash: [u8; 64],
    /// Where the present unbroken stretch begins, and its latest checkpoint, whose signature is checked at its end.
    from: u64,
    checkpoint: Option<Checkpoint>,
}

#[derive(Default)]
pub(crate) struct Chains {
    /// By the pod's UID and the chain.
    followed: HashMap<(String, String), Followed>,
    pub summary: Summary,
}

fn records(first: u64, last: u64) -> String {
    if first == last { format!("record {first} is") } else { format!("records {first} to {last} are") }
}

impl Chains {
    pub fn note(&mut self, problem: String) {
        let problems = &mut self.summary.problems;
        match problems.len() {
            ..MAX_PROBLEMS => problems.push(problem),
            MAX_PROBLEMS => problems.push("and more; search less at a time to see them".into()),
            _ => {}
        }
    }

    pub fn note_of(&mut self, owner: &Owner, problem: &str) {
        self.note(format!("pod {}/{}: {problem}", owner.namespace, owner.pod));
    }

    /// Gives the first record of the run that is new. A sidecar that has had no answer sends some again.
    pub fn follow(&mut self, owner: &Owner, Run { chain, first, hashes, checkpoint }: Run) -> u64 {
        let (key, last) = ((owner.uid.clone(), chain), first + hashes.len() as u64 - 2);
        let (hash, earlier) = (hashes[hashes.len() - 1], self.followed.remove(&key));
        let signs_it = |it: &Checkpoint| (&it.chain, it.seq, it.hash.as_bytes()) == (&key.1, last, &hash[..]);
        let (checkpoint, new) =
            (checkpoint.filter(signs_it), earlier.as_ref().map_or(first, |it| first.max(it.last + 1)));
        let followed = match earlier {
            Some(earlier) if last < earlier.last => earlier,
            Some(earlier)
                if first <= new && new == earlier.last + 1 && hashes[(new - first) as usize] == earlier.hash =>
            {
                Followed { last, hash, checkpoint: checkpoint.or(earlier.checkpoint), ..earlier }
            }
            earlier => {
                if let Some(earlier) = earlier {
                    self.end_stretch(&earlier);
                    let problem = match first > earlier.last + 1 {
                        true => format!("{} missing", records(earlier.last + 1, first - 1)),
                        false => format!("record {} was replaced: the next was chained to other content", earlier.last),
                    };
                    self.note_of(owner, &problem);
                }
                Followed { owner: owner.clone(), last, hash, from: new, checkpoint }
            }
        };
        self.followed.insert(key, followed);
        new
    }

    fn end_stretch(&mut self, Followed { owner, last, from, checkpoint, .. }: &Followed) {
        let signed = checkpoint.as_ref().filter(|it| it.is_authentic()).map_or(from - 1, |it| it.seq);
        self.summary.verified += (signed + 1).saturating_sub(*from);
        if signed < *last {
            self.note_of(owner, &format!("{} covered by no valid checkpoint", records(signed + 1, *last)));
        }
    }

    pub fn finish(mut self) -> Summary {
        for ((_, chain), followed) in std::mem::take(&mut self.followed) {
            self.end_stretch(&followed);
            let Followed { owner: Owner { namespace, pod, labels, .. }, last, hash, .. } = followed;
            self.summary.chains.push(Chain {
                chain,
                namespace,
                pod,
                labels,
                last,
                hash: String::from_utf8_lossy(&hash).into(),
            });
        }
        self.summary
    }
}
