//! What an approver is shown of a call or a request: JSON with every key, with secrets masked and long values cut.
//!
//! A value is always masked before it is cut, since the start of a secret would no longer be recognised.

use std::borrow::Cow;

use outrider_control::display::{Abridged, abridge, abridge_with};
use outrider_control::{MAX_ACTIONS, MAX_ARGUMENTS_BYTES};
use outrider_policy::ReadCall;
use percent_encoding::percent_decode;

use crate::json::{opens_container, quoted, unescape_into};
use crate::scope::Scope;
use crate::step::{Answer, Question, Stop};
use crate::{Action, Approval, ApprovalRequest, Check, Engine, Finding, Verdict};

/// What is shown takes more than this only if its keys need it.
const USUAL_BYTES: usize = 16 * 1024;
/// Larger JSON is thinned to this before it is masked as a whole, which bounds the memory for findings.
const MAX_MASKED_BYTES: usize = 512 * 1024;
/// A URL or a form up to this size is never cut before lists are, so it needs no taking apart.
const SHORT_BYTES: usize = 256;
const MAX_FIELDS: usize = 8192;

type Field<'a> = (Cow<'a, [u8]>, Cow<'a, [u8]>);

/// `asking` is the finding of the Ask rule.
pub fn ask(asking: Finding, request: ApprovalRequest) -> Question {
    Question::Approval { request: Box::new(request), refusal: Finding { verdict: Verdict::Block, ..asking } }
}

/// Who approved, once the driver has had the answer.
pub fn answer(scope: &mut Scope) -> Option<Result<String, Stop>> {
    let Answer::Approval(approval, refusal) = scope.answer.take()? else { return None };
    let (approver, outcome) = match approval {
        Approval::Approved { approver, reason } => {
            scope.log.describe(|report| report.approved_because = reason);
            (Some(approver.clone()), Ok(approver))
        }
        Approval::Denied { approver, reason } => {
            (approver, Err(scope.log.stop(Finding { reason: format!("{}, and {reason}", refusal.reason), ..*refusal })))
        }
    };
    scope.log.describe(|report| report.approver = approver);
    Some(outcome)
}

/// The refusal of what no approver could be shown.
pub fn cannot_show(asking: Finding) -> Finding {
    let reason = format!("{}, and it has too many keys to show an approver; send less at a time", asking.reason);
    Finding { check: Check::Limit, verdict: Verdict::Block, reason, ..asking }
}

/// What a call does, for a record or an approver, with each target passed through `mask`.
pub fn actions(call: &ReadCall, mask: impl Fn(&str) -> String) -> Vec<Action> {
    let (mut shown, mut left_out) = (Vec::new(), 0);
    // No number of harmless actions may push out the mark.
    let (unreadable, others): (Vec<_>, Vec<_>) =
        call.call.all_actions().partition(|action| matches!(action, outrider_actions::Action::Unreadable(_)));
    for described in unreadable.into_iter().chain(others).flat_map(outrider_actions::Action::describe) {
        match shown.len() {
            _ if shown.contains(&described) => {}
            MAX_ACTIONS.. => left_out += 1,
            _ => shown.push(described),
        }
    }
    let more = (left_out > 0).then(|| Action { kind: "more".into(), target: left_out.to_string() });
    shown.into_iter().map(|(kind, target)| Action { kind, target: mask(&target) }).chain(more).collect()
}

impl Engine {
    /// `None` if the keys alone are too many.
    pub(crate) fn show_call(&self, arguments: &[u8], free_text: bool) -> Option<Abridged> {
        let mut draft = Draft { engine: self, truncated: false };
        let json = match free_text {
            true => format!(r#"{{"input":{}}}"#, draft.text(arguments, USUAL_BYTES)),
            false => draft.json(&String::from_utf8_lossy(arguments))?,
        };
        draft.finish(&json)
    }

    /// Likewise, for a request that an egress rule holds.
    pub(crate) fn show_request(&self, method: &str, target: &str, body: &[u8]) -> Option<Abridged> {
        let mut draft = Draft { engine: self, truncated: false };
        let method = quoted(&self.redact(method));
        let mut json = format!(r#"{{"method":{method},"target":{}"#, draft.text(target.as_bytes(), USUAL_BYTES));
        if let Some((_, query)) = target.split_once('?').filter(|_| target.len() > SHORT_BYTES) {
            json += &format!(r#","query":{}"#, draft.form(query.as_bytes())?);
        }
        json += &format!(r#","body":{}}}"#, draft.body(body)?);
        draft.finish(&json)
    }
}

/// Brings each part down to a size that can be masked as a whole.
struct Draft<'a> {
    engine: &'a Engine,
    truncated: bool,
}

impl Draft<'_> {
    fn text(&mut self, text: &[u8], limit: usize) -> String {
        // A short text waits for the mask of the whole, which also knows its key.
        if text.len() <= limit {
            return str::from_utf8(text).map_or_else(|_| quoted(&self.engine.mask_secrets(text, usize::MAX)), quoted);
        }
        self.truncated = true;
        quoted(&self.engine.mask_secrets(text, limit))
    }

    fn json(&mut self, json: &str) -> Option<String> {
        if json.len() <= MAX_MASKED_BYTES {
            return Some(json.to_owned());
        }
        let thinned = abridge_with(json, MAX_MASKED_BYTES, &|inside, limit| {
            let mut text = Vec::new();
            unescape_into(inside.as_bytes(), &mut text);
            let masked = quoted(&self.engine.mask_secrets(&text, limit));
            masked[1..masked.len() - 1].to_owned()
        })?;
        self.truncated |= thinned.truncated;
        Some(thinned.json)
    }

    fn fields<'a>(&mut self, fields: impl Iterator<Item = Field<'a>>) -> Option<String> {
        let fields: Vec<_> = fields.take(MAX_FIELDS + 1).collect();
        if fields.len() > MAX_FIELDS {
            return None;
        }
        let limit = (4 * USUAL_BYTES / fields.len().max(1)).clamp(SHORT_BYTES, USUAL_BYTES);
        let member = |(name, value): &Field<'_>| self.text(name, SHORT_BYTES) + ":" + &self.text(value, limit);
        Some(format!("{{{}}}", fields.iter().map(member).collect::<Vec<_>>().join(",")))
    }

    fn form(&mut self, form: &[u8]) -> Option<String> {
        let engine = self.engine;
        self.fields(form.split(|&byte| byte == b'&').map(|field| {
            let (name, value) =
                memchr::memchr(b'=', field).map_or((field, &[][..]), |at| (&field[..at], &field[at + 1..]));
            // Decoding would disguise a secret with a `+` that its client did not encode.
            let start = &value[..value.len().min(2 * USUAL_BYTES)];
            let keep = start.contains(&b'+') && engine.mask_secrets(start, usize::MAX).as_bytes() != start;
            (decode(name), if keep { value.into() } else { decode(value) })
        }))
    }

    /// A body is read by its shape, since a server need not heed its label.
    fn body(&mut self, body: &[u8]) -> Option<String> {
        let is_json =
            |text: &&str| opens_container(body) && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        if let Some(json) = str::from_utf8(body).ok().map(|text| text.trim_start_matches('\u{feff}')).filter(is_json) {
            return self.json(json);
        }
        if body.len() > SHORT_BYTES {
            if let Some(delimiter) = multipart_delimiter(body) {
                return self.fields(multipart_fields(body, delimiter));
            }
            if is_form(body) {
                return self.form(body);
            }
        }
        Some(self.text(body, USUAL_BYTES))
    }

    fn finish(self, json: &str) -> Option<Abridged> {
        let masked = self.engine.mask_secrets(json.as_bytes(), usize::MAX);
        let shown = abridge(&masked, USUAL_BYTES).or_else(|| abridge(&masked, MAX_ARGUMENTS_BYTES))?;
        Some(Abridged { truncated: shown.truncated || self.truncated, ..shown })
    }
}

fn is_form(body: &[u8]) -> bool {
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-.%[]+".contains(byte);
    let name = body.iter().take_while(is_in_name).count();
    name > 0 && body.get(name) == Some(&b'=') && body.contains(&b'&') && !body.trim_ascii().contains(&b'\n')
}

fn decode(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'+') {
        return percent_decode(text).into();
    }
    let spaced: Vec<u8> = text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    percent_decode(&spaced).collect::<Vec<_>>().into()
}

/// The first line, if it is a multipart body's.
fn multipart_delimiter(body: &[u8]) -> Option<&[u8]> {
    let line = &body[..memchr::memmem::find(&body[..SHORT_BYTES], b"\r\n")?];
    let is_followed_by_header = body[line.len() + 2..].get(..8)?.eq_ignore_ascii_case(b"content-");
    (line.len() > 2 && line.starts_with(b"--") && is_followed_by_header).then_some(line)
}

/// Each part's headers, which have its name, and its content.
fn multipart_fields<'a>(body: &'a [u8], delimiter: &'a [u8]) -> impl Iterator<Item = Field<'a>> {
    let mut start = 0;
    let parts = memchr::memmem::find_iter(body, delimiter).chain([body.len()]).map(move |end| {
        let part = &body[start..end];
        start = end + delimiter.len();
        part
    });
    parts.filter(|part| !matches!(part.trim_ascii(), b"" | b"--")).map(|part| {
        let (head, content) =
            memchr::memmem::find(part, b"\r\n\r\n").map_or((&[][..], part), |at| (&part[..at], &part[at + 4..]));
        (head.trim_ascii().into(), content.strip_suffix(b"\r\n").unwrap_or(content).into())
    })
}
