//! Takes refused calls out of held chunks. The SDKs use a call's index as its place in a list, so those that stay close up.

use std::collections::{BTreeMap, BTreeSet};

use crate::json::{Value, quoted, remove_items, remove_members, replace};
use crate::stream::RefusedGroup;

pub fn streamed(group: &mut RefusedGroup<'_>) {
    let (calls, number, closer) = (group.calls, group.number, group.closer);
    let kept: BTreeSet<u64> = calls.iter().filter(|call| call.reason.is_none()).map(|call| call.index).collect();
    let vacated: BTreeSet<u64> = calls.iter().map(|call| call.index).filter(|index| !kept.contains(index)).collect();
    let mut entries = BTreeMap::<u64, Vec<_>>::new();
    for call in calls {
        call.events.iter().for_each(|&(event, entry)| entries.entry(event).or_default().push((entry, call)));
    }
    for (&event, entries) in &entries {
        group.edit(event, |event, edits| {
            let call_at = |item: Value| entries.iter().find(|(entry, _)| *entry == item.id()).map(|(_, call)| *call);
            let is_refused = |item: Value| call_at(item).is_some_and(|call| call.reason.is_some());
            for delta in own_choices(event, number).map(|choice| choice.get("delta")) {
                let (items, mut gone) = (delta.get("tool_calls"), Vec::new());
                for (item, call) in items.elements().filter_map(|item| Some((item, call_at(item)?))) {
                    replace(
                        item.get("index"),
                        (call.index - vacated.range(..call.index).count() as u64).to_string(),
                        edits,
                    );
                }
                gone.extend((remove_items(items, is_refused, edits) == 0).then_some("tool_calls"));
                gone.extend(is_refused(delta.get("function_call")).then_some("function_call"));
                remove_members(delta, &gone, edits);
            }
        });
    }
    let Some(last) = closer.or(entries.keys().last().copied()) else { return };
    let content = quoted(&calls.iter().filter_map(|call| call.reason.as_deref()).collect::<Vec<_>>().join("\n"));
    let chunk = group.edit(last, |event, edits| {
        for choice in own_choices(event, number).filter(|_| kept.is_empty() && closer.is_some()) {
            replace(choice.get("finish_reason"), "\"stop\"", edits);
        }
        let head = event.copy_members(&["id", "object", "created", "model"]);
        format!(r#"{{{head}"choices":[{{"index":{number},"delta":{{"content":{content}}},"finish_reason":null}}]}}"#)
    });
    group.insert_before(last, chunk.map(|chunk| ("", chunk)));
}

fn own_choices(event: Value<'_>, number: u64) -> impl Iterator<Item = Value<'_>> {
    event.get("choices").elements().filter(move |choice| choice.get("index").number().unwrap_or(0) == number)
}
