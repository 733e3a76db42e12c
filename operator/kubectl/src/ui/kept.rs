//! The decisions that the page can search, one for each exchange.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use outrider_audit::{Record, Verdict};

/// Of allowed decisions, and again of the others, so that a busy pod can't push a denial out.
const MOST_KEPT: usize = 10_000;
pub const MOST_SHOWN: usize = 100;

#[derive(Default)]
pub struct Kept {
    /// By time and id: first those that were not simply allowed, then those that were.
    records: [BTreeMap<(Timestamp, String), Record>; 2],
    times: HashMap<String, Timestamp>,
}

impl Kept {
    pub fn add(&mut self, mut record: Record) {
        let key = self.times.get(&record.id).map(|time| (*time, record.id.clone()));
        if let Some(mut earlier) = key.and_then(|key| self.records.iter_mut().find_map(|kept| kept.remove(&key))) {
            earlier.absorb(record);
            record = earlier;
        }
        let kept = &mut self.records[usize::from(record.verdict == Verdict::Allow && record.findings.is_empty())];
        self.times.insert(record.id.clone(), record.time);
        kept.insert((record.time, record.id.clone()), record);
        if kept.len() > MOST_KEPT
            && let Some(((_, id), _)) = kept.pop_first()
        {
            self.times.remove(&id);
        }
    }

    pub fn get(&self, id: &str) -> Option<Record> {
        let key = (*self.times.get(id)?, id.to_owned());
        self.records.iter().find_map(|kept| kept.get(&key)).cloned()
    }

    /// The latest that have each of these words, newest first, and how many more have them.
    pub fn search(&self, words: &str, with_allowed: bool) -> (Vec<Record>, usize) {
        let words = words.to_lowercase();
        let (mut shown, mut more) = (Vec::new(), 0);
        for kept in &self.records[..=usize::from(with_allowed)] {
            let mut found = kept.values().rev().filter(|record| words.split_whitespace().all(|word| has(record, word)));
            shown.extend(found.by_ref().take(MOST_SHOWN).cloned());
            more += found.count();
        }
        shown.sort_by_key(|record| std::cmp::Reverse(record.time));
        (shown, more)
    }
}

fn has(record: &Record, word: &str) -> bool {
    let Record { id, verdict, pod, host, method, path, tool, rule, model, conversation, findings, tools, .. } = record;
    let named = [pod, host, method, path, tool, rule, model, conversation].into_iter().flatten();
    let listed = findings.iter().map(|finding| &finding.rule).chain(tools.iter().map(|call| &call.name));
    let mut texts = named.chain(listed).map(String::as_str).chain([id.as_str(), verdict.as_str()]);
    texts.any(|text| text.to_lowercase().contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_records_of_one_exchange_make_one_row_however_often_they_are_read() {
        let mut kept = Kept::default();
        let sent = Record { id: "a".into(), open: true, tool: Some("refund".into()), ..Record::default() };
        let time = Timestamp::now();
        let cut = Record { id: "a".into(), time, continues: true, verdict: Verdict::Block, ..Record::default() };
        for record in [&sent, &cut, &sent] {
            kept.add(record.clone());
        }
        let [row] = &kept.search("", true).0[..] else { panic!("expected one row") };
        assert_eq!((row.verdict, row.tool.as_deref(), row.open), (Verdict::Block, Some("refund"), false));
    }

    #[test]
    fn a_block_outlasts_any_number_of_allowed_requests_and_is_found_by_its_words() {
        let mut kept = Kept::default();
        let host = Some("Paste.example".to_owned());
        kept.add(Record { id: "old".into(), verdict: Verdict::Block, host, ..Record::default() });
        for number in 0..=MOST_KEPT {
            kept.add(Record { id: number.to_string(), time: Timestamp::now(), ..Record::default() });
        }
        let count = |words, with_allowed| {
            let (shown, more) = kept.search(words, with_allowed);
            (shown.len(), more)
        };
        assert_eq!([count("", true), count("", false)], [(MOST_SHOWN + 1, MOST_KEPT - MOST_SHOWN), (1, 0)]);
        assert_eq!([count(" BLOCK paste ", true), count("allow paste", true)], [(1, 0), (0, 0)]);
        assert!(kept.get("old").is_some() && kept.get("0").is_none());
        assert_eq!(kept.times.len(), MOST_KEPT + 1);
    }
}
