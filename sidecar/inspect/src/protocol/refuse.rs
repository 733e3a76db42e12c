//! Takes refused tools, calls and results out of a message, and leaves one that its reader still accepts.

use foldhash::{HashMap, HashSet};

use super::shape::{Form, Part, Shape, Slot, Wrap};
use crate::edit::Edit;
use crate::json::{NodeId, Value, quoted, remove_items, remove_members, replace, set_member};
use crate::scope::Scope;

/// The refused calls of one message in a reply.
pub struct RefusedCalls<'a> {
    pub scope: &'a Scope,
    pub message: Value<'a>,
    /// Each block or entry, with its reason.
    pub calls: Vec<(Value<'a>, &'a str)>,
    pub none_left: bool,
}

impl RefusedCalls<'_> {
    /// Makes each call a block of text.
    pub fn replace_blocks(&self, (before, after): Wrap, edits: &mut Vec<Edit>) {
        self.calls.iter().for_each(|(block, reason)| replace(*block, [before, &quoted(reason), after].concat(), edits));
    }

    /// Takes back a reason for stopping that promises a call, if none is left.
    pub fn stop(&self, reason: Value<'_>, promise: &str, instead: &str, edits: &mut Vec<Edit>) {
        if self.none_left && reason.is(promise) {
            replace(reason, instead, edits);
        }
    }

    pub fn reasons(&self) -> String {
        self.calls.iter().map(|(_, reason)| *reason).collect::<Vec<_>>().join("\n")
    }

    /// Takes the calls out of `holder`'s `tool_calls`, and adds the reasons to its text. Its `others` go too.
    pub fn move_into_text(&self, holder: Value<'_>, text: &str, others: &[&str], edits: &mut Vec<Edit>) {
        let (items, mut gone): (HashSet<_>, _) =
            (self.calls.iter().map(|(item, _)| item.id()).collect(), others.to_vec());
        if remove_items(holder.get("tool_calls"), |item| items.contains(&item.id()), edits) == 0 {
            gone.push("tool_calls");
        }
        let (said, reasons) = (holder.get(text), quoted(&self.reasons()));
        if holder.members().all(|(key, _)| gone.iter().any(|name| key.is(name))) {
            return replace(holder, format!(r#"{{"role":"assistant","{text}":{reasons}}}"#), edits);
        }
        remove_members(holder, &gone, edits);
        if said.is_string() && !said.is("") {
            let end = said.span().end - 1;
            edits.push(Edit::structural(end..end, &reasons.as_bytes()[1..reasons.len() - 1]));
        } else {
            set_member(holder, text, &reasons, edits);
        }
    }
}

/// Adds the edits for each refused part, which comes with its reason. Parts that don't go alone are the caller's.
pub fn refuse(scope: &Scope, root: Value<'_>, shape: &Shape, refused: &[(&Part, String)], edits: &mut Vec<Edit>) {
    let (mut slots, mut messages) = (Vec::new(), HashMap::<_, Vec<_>>::default());
    for (part, reason) in refused {
        let (value, text) = (root.at(NodeId(part.nodes.start)), quoted(reason));
        match &part.form {
            Form::Whole | Form::Talk | Form::Rpc(_) => {}
            Form::Removed(slot) | Form::Hosted(slot, _) | Form::ListedAttachment(slot) => slots.push(*slot),
            Form::Text((before, after)) | Form::Attachment((before, after)) => {
                replace(value, [before, &*text, after].concat(), edits)
            }
            Form::Object => {
                let object = format!(r#"{{"error":{text}}}"#);
                replace(value, if value.is_string() { quoted(&object) } else { object }, edits);
            }
            Form::Fixed(json) => replace(value, json, edits),
            Form::Call(site) => {
                messages.entry((site.api, site.slot.container)).or_default().push((root.at(site.slot.item), &**reason));
            }
        }
    }
    remove(root, shape, slots, edits);
    let mut counts = HashMap::<_, usize>::default();
    for part in shape.parts.iter().filter(|_| !messages.is_empty()) {
        if let Form::Call(site) = &part.form {
            *counts.entry(site.slot.container).or_default() += 1;
        }
    }
    for ((api, message), calls) in messages {
        let none_left = counts.get(&message) == Some(&calls.len());
        api.reader().refuse_calls(&RefusedCalls { scope, message: root.at(message), calls, none_left }, edits);
    }
}

/// Removes these slots, and those that are tied to what goes or is left empty.
fn remove(root: Value<'_>, shape: &Shape, mut slots: Vec<Slot>, edits: &mut Vec<Edit>) {
    if slots.is_empty() {
        return;
    }
    let lists: HashMap<_, _> = shape.tool_lists.iter().copied().collect();
    let mut tied = HashMap::<_, Vec<_>>::default();
    shape.ties.iter().for_each(|(node, slot)| tied.entry(*node).or_default().push(*slot));
    // By container: how many items it had, and those that go.
    let mut gone = HashMap::<_, (usize, HashSet<_>)>::default();
    while let Some(Slot { container, item }) = slots.pop() {
        let all = || root.at(container).elements().count() + root.at(container).members().count();
        let count = || lists.get(&container).map_or_else(all, |list| list.count);
        let (count, items) = gone.entry(container).or_insert_with(|| (count(), HashSet::default()));
        items.insert(item);
        let nodes = [item].into_iter().chain((items.len() == *count).then_some(container));
        slots.extend(nodes.filter_map(|node| tied.remove(&node)).flatten());
    }
    for (container, (count, items)) in gone {
        match lists.get(&container).and_then(|list| list.when_empty).filter(|_| items.len() >= count) {
            Some(json) => replace(root.at(container), json, edits),
            None => _ = remove_items(root.at(container), |item| items.contains(&item.id()), edits),
        }
    }
}
