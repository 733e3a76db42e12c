//! Puts values back into a tool call, each spelt for the place that it stands in.
//!
//! A tool can't work with a placeholder or a label, and would write it into a file or a record. So a call in which one
//! would stay is refused, with a reason from which the model can tell what to do instead.

use std::ops::Range;

use outrider_actions::patch::is_patch;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::file_text::{CallKind, Purpose, patch_marker};
use super::placeholder::{self, Found};
use super::restore::{UNKNOWN, known, objection, permits_any_call};
use super::surroundings::{Position, Surroundings, UrlPart};
use super::{Claim, Entry, Holder, script};
use crate::body::lift;
use crate::denial::NOTICE;
use crate::edit::{Edit, Rank};
use crate::json::{Document, Kind, Offsets, Syntax, escape_into, unescape_into};
use crate::scope::Scope;
use crate::step::Stop;
use crate::{Check, Finding};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Why a placeholder can't be restored where it stands.
#[derive(Clone, Copy)]
enum Obstacle {
    NotListed,
    OnlyInFiles,
    ForeignUrl,
    Quote,
    Shell,
}

impl Obstacle {
    fn reason(self) -> &'static str {
        match self {
            Self::NotListed => {
                "the call holds a placeholder for a value that this tool may not be given; do without the value, or \
                 tell the user that the guard's restoreInTools would have to list the tool"
            }
            Self::OnlyInFiles => {
                "the call holds a placeholder for a secret, which is filled in only in the text of a file, never in a \
                 command, a path or a URL; use a tool that writes, edits or patches the file, or have the command read \
                 the secret from where it is kept"
            }
            Self::ForeignUrl => {
                "the call puts a secret's placeholder into a URL of a host that the secret did not come with"
            }
            Self::Quote => {
                "the value behind a placeholder holds the quote that surrounds it; use another kind of quote, or pass \
                 it as a parameter of its own"
            }
            Self::Shell => {
                "the value behind a placeholder holds characters that a shell would act on; put the placeholder in \
                 quotes, single ones if double ones are refused"
            }
        }
    }
}

struct Call<'a> {
    scope: &'a Scope,
    holder: Holder,
    tool: &'a str,
    /// The memory that the restored values take so far.
    bytes: usize,
}

/// The edits that put the values in their place. The refusal is not recorded.
pub fn restore_call(scope: &Scope, holder: Holder, tool: &str, arguments: &[u8]) -> Result<Vec<Edit>, Stop> {
    let mut labels = scope.conversation.vault.as_ref().map(|vault| vault.labels.clone()).unwrap_or_default();
    // A model may pass on that a result was withheld, but must not save the notice in the file's place.
    labels.retain(|label| **label != *NOTICE || writes_file(tool, arguments, scope.engine.limits.max_json_depth));
    check_labels(&labels, arguments)?;
    if holder == Holder::Server && !(scope.restores() || scope.refuses_placeholders()) {
        return Ok(Vec::new());
    }
    let (mut call, mut edits) = (Call { scope, holder, tool, bytes: 0 }, Vec::new());
    match Document::parse(arguments, scope.engine.limits.max_json_depth) {
        Ok(document) => call.restore_document(&document, &mut edits)?,
        Err(_) if is_patch(arguments) => call.restore_text(arguments, Purpose::Patch, &mut edits)?,
        Err(_) => call.restore_script(arguments, &mut edits)?,
    }
    Ok(edits)
}

fn writes_file(tool: &str, arguments: &[u8], max_depth: usize) -> bool {
    let names_file = |document: Document| CallKind::of(tool, &document, document.root()).names_file;
    memchr::memmem::find(arguments, b"*** Begin Patch").is_some()
        || Document::parse(arguments, max_depth).is_ok_and(names_file)
}

/// Refuses arguments that hold one of these labels. The refusal is not recorded.
pub fn check_labels(labels: &[Box<str>], arguments: &[u8]) -> Result<(), Stop> {
    let mut decoded = Vec::new();
    if !labels.is_empty() {
        unescape_into(arguments, &mut decoded);
    }
    labels.iter().find(|label| memchr::memmem::find(&decoded, label.as_bytes()).is_some()).map_or(Ok(()), |label| {
        let reason = format!(
            "the call holds {label}, which stands for a value that you were not shown, and the tool would take it for \
             that value; leave the value as it is, by editing only the text around it"
        );
        Err(Box::new(Finding::new(Check::Gate, "masked-value", reason)))
    })
}

impl Call<'_> {
    fn restore_document(&mut self, document: &Document<'_>, out: &mut Vec<Edit>) -> Result<(), Stop> {
        let mut kind = None;
        for (index, node) in document.nodes.iter().enumerate() {
            let Some(text) = document.value(index).bytes().filter(|text| placeholder::is_in(text)) else { continue };
            let kind = kind.get_or_insert_with(|| CallKind::of(self.tool, document, document.root()));
            let purpose =
                if node.kind == Kind::Key { Purpose::Other } else { kind.purpose(document.key_of(node).0, &text) };
            let mut edits = Vec::new();
            self.restore_text(&text, purpose, &mut edits)?;
            lift(document.inner(node), node.start as usize + 1, &mut edits, out);
        }
        Ok(())
    }

    /// Free text is taken for a program, but for the patches in it.
    fn restore_script(&mut self, script: &[u8], out: &mut Vec<Edit>) -> Result<(), Stop> {
        if !placeholder::is_in(script) {
            return Ok(());
        }
        let mut rest = script.to_vec();
        let patches = str::from_utf8(script).map(|script| outrider_actions::script::read(script).patches);
        for literal in patches.unwrap_or_default() {
            let (raw, mut decoded, mut edits) = (&script[literal.inside.clone()], Vec::new(), Vec::new());
            match literal.is_raw {
                true => decoded.extend_from_slice(raw),
                false => unescape_into(raw, &mut decoded),
            }
            self.restore_text(&decoded, Purpose::Patch, &mut edits)?;
            let mut offsets = Offsets::new(raw);
            let mut place = |at| literal.inside.start + if literal.is_raw { at } else { offsets.raw_offset(at) };
            for edit in edits {
                let text = script::spell(&literal, &edit.text).ok_or_else(|| self.refuse(None, Obstacle::Quote))?;
                out.push(Edit::new(place(edit.start)..place(edit.end), &text, Rank::Restore));
            }
            rest[literal.inside].fill(b' ');
        }
        self.restore_text(&rest, Purpose::Command, out)
    }

    fn restore_text(&mut self, text: &[u8], purpose: Purpose, edits: &mut Vec<Edit>) -> Result<(), Stop> {
        let (mut surroundings, mut syntax, mut read, mut line) = (Surroundings::default(), Syntax::default(), 0, 0);
        for Found { span, id } in placeholder::find(text) {
            let before = &text[read..span.start];
            line = memchr::memrchr(b'\n', before).map_or(line, |at| read + at + 1);
            surroundings.read(before);
            syntax.read(before);
            read = span.end;
            let marker = (purpose == Purpose::Patch).then(|| patch_marker(&text[line..])).flatten();
            let place = Place {
                purpose: match purpose {
                    Purpose::Patch if marker.is_none() => Purpose::Other,
                    Purpose::Patch => Purpose::File,
                    // One word of an argument list reaches no shell.
                    Purpose::Command if span.len() == text.len() => Purpose::Other,
                    purpose => purpose,
                },
                position: surroundings.pass_value(&text[span.end..]),
                json_strings: syntax.strings(),
            };
            let entry = known(self.scope, self.holder, id).ok_or_else(|| {
                let reason = format!("{UNKNOWN}; copy it exactly, or read the value again or ask the user for it");
                Box::new(objection(self.scope, None, "unrestored-placeholder", &reason))
            })?;
            for claim in entry.claims() {
                self.check(claim, &entry, &place).map_err(|obstacle| self.refuse(Some(claim), obstacle))?;
            }
            let mut value = place.spell(&entry).map_err(|obstacle| self.refuse(entry.claims().next(), obstacle))?;
            self.scope.note_restored(&entry, &value);
            if let Some(marker) = marker {
                value = value.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&[b'\n', marker][..]);
            }
            // The value is copied again when it is escaped.
            self.bytes += size_of::<Edit>() + 2 * value.len();
            if self.bytes > self.scope.room() {
                return Err(Box::new(self.scope.over_work_limit()));
            }
            let is_number = entry.was_number && place.purpose == Purpose::File;
            edits.push(Edit::new(if is_number { with_quotes(text, span) } else { span }, &value, Rank::Restore));
        }
        Ok(())
    }

    /// Whether a guard lets its value into this place. An injected instruction could otherwise have it filled in.
    fn check(&self, claim: &Claim, entry: &Entry, place: &Place) -> Result<(), Obstacle> {
        if permits_any_call(self.scope, claim) {
            return Ok(());
        }
        let (_, guard) = claim.guard(&self.scope.engine.plan).ok_or(Obstacle::NotListed)?;
        let sends_it_away = place.position.url.as_ref().is_some_and(|url| {
            matches!(url.part, UrlPart::Host | UrlPart::Target) && !url.host.is_empty() && !entry.came_from(&url.host)
        });
        match place.purpose {
            _ if guard.restore_in_tools.matches(self.tool) => Ok(()),
            _ if !guard.restore_in_files => Err(Obstacle::NotListed),
            Purpose::File if sends_it_away => Err(Obstacle::ForeignUrl),
            Purpose::File => Ok(()),
            _ => Err(Obstacle::OnlyInFiles),
        }
    }

    fn refuse(&self, claim: Option<&Claim>, obstacle: Obstacle) -> Stop {
        Box::new(objection(self.scope, claim, "unrestored-placeholder", obstacle.reason()))
    }
}

/// A number's placeholder was given quotes, which are not the file's.
fn with_quotes(text: &[u8], span: Range<usize>) -> Range<usize> {
    let is_quoted = text[..span.start].ends_with(b"\"") && text[span.end..].starts_with(b"\"");
    if is_quoted { span.start - 1..span.end + 1 } else { span }
}

/// Where a placeholder stands in an argument.
struct Place {
    purpose: Purpose,
    position: Position,
    /// If the argument is JSON itself, how many strings deep.
    json_strings: usize,
}

impl Place {
    fn spell(&self, entry: &Entry) -> Result<Vec<u8>, Obstacle> {
        let (is_file, quotes) = (self.purpose == Purpose::File, self.position.quotes);
        if let Some(url) = self.position.url.as_ref().filter(|url| matches!(url.part, UrlPart::Login | UrlPart::Target))
        {
            let is_escaped = entry.seen_in_url && (is_file || !entry.seen_outside_url || entry.came_from(&url.host));
            if !is_escaped {
                return Ok(percent_encode(&entry.value, RESERVED).flat_map(str::bytes).collect());
            }
        }
        let escaped = entry.escaped.as_ref().filter(|_| self.json_strings > 0 || (is_file && quotes.contains(b'"')));
        let mut value = escaped.unwrap_or(&entry.value).to_vec();
        for _ in usize::from(escaped.is_some())..self.json_strings {
            escape_into(&std::mem::take(&mut value), &mut value);
        }
        // Between double quotes, nearly every language reads a backslash as the start of an escape. In a value that had
        // quotes, and in a private key on one line, it may be one already.
        let is_literal = entry.quotes.iter().next().is_none() && !value.starts_with(b"-----");
        if is_file && quotes.contains(b'"') && is_literal && escaped.is_none() && self.json_strings == 0 {
            value = value.split(|byte| *byte == b'\\').collect::<Vec<_>>().join(&b"\\\\"[..]);
        }
        if is_file && self.position.in_element && !entry.seen_in_element {
            let text = String::from_utf8_lossy(&value);
            if text.contains('<') || quick_xml::escape::unescape(&text).is_err() {
                value = quick_xml::escape::partial_escape(text).into_owned().into();
            }
        }
        let is_safe = |quote: u8| {
            let is_escaped = quote == b'"' && (escaped.is_some() || self.json_strings > 0);
            is_escaped || (is_file && entry.quotes.contains(quote)) || !value.contains(&quote)
        };
        if !quotes.iter().all(is_safe) {
            return Err(Obstacle::Quote);
        }
        let acts = |byte: &u8| match (quotes.contains(b'\''), quotes.contains(b'"')) {
            (_, true) if b"$`\\".contains(byte) => true,
            (false, false) => byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"@%+=:,./_-".contains(byte),
            _ => false,
        };
        let is_expanded = match self.purpose {
            Purpose::Command => value.iter().any(acts),
            Purpose::File => self.position.in_variable && !entry.quotes.contains(b'"') && value.contains(&b'$'),
            _ => false,
        };
        if is_expanded { Err(Obstacle::Shell) } else { Ok(value) }
    }
}
