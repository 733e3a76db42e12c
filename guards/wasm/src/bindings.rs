//! The host's side of `guards/wit`, and the translation between its types and the engine's.

use outrider_control::display::one_line;
use outrider_inspect::{Destination, GuardInput, GuardOutput, Phase, TextEdit};

wasmtime::component::bindgen!({
    path: "../wit",
    world: "guard",
    ownership: Borrowing { duplicate_if_necessary: false },
});

use self::exports::outrider::guard::judge;
pub(crate) use self::outrider::guard::log;

const MAX_REASON_BYTES: usize = 256;

pub(crate) fn destination(destination: &Destination) -> judge::Destination<'_> {
    judge::Destination { host: &destination.host, port: destination.port }
}

pub(crate) fn message<'a>(input: &GuardInput<'a>, texts: &'a [&'a str]) -> judge::Message<'a> {
    let phase = match input.phase {
        Phase::Request | Phase::Prompt | Phase::UserMessage => judge::Phase::Request,
        Phase::Response => judge::Phase::Response,
        Phase::ToolList => judge::Phase::ToolList,
        Phase::ToolCall => judge::Phase::ToolCall,
        Phase::ToolResult => judge::Phase::ToolResult,
    };
    let tool = (input.tool.is_some() || input.arguments.is_some())
        .then(|| judge::Tool { name: input.tool.unwrap_or_default(), arguments: input.arguments });
    judge::Message { phase, destination: destination(input.destination), tool, texts }
}

pub(crate) fn output(verdict: judge::Verdict) -> GuardOutput {
    let edit = |edit: judge::Edit| TextEdit {
        text: edit.text as usize,
        range: edit.start as usize..edit.end as usize,
        replacement: edit.replacement,
    };
    match verdict {
        judge::Verdict::Allow => GuardOutput::Allow,
        judge::Verdict::Warn(reason) => GuardOutput::Warn { reason: one_line(&reason, MAX_REASON_BYTES) },
        judge::Verdict::Deny(reason) => GuardOutput::Deny { reason: one_line(&reason, MAX_REASON_BYTES) },
        judge::Verdict::Edit(edits) if edits.is_empty() => GuardOutput::Allow,
        judge::Verdict::Edit(edits) => GuardOutput::Edits(edits.into_iter().map(edit).collect()),
    }
}
