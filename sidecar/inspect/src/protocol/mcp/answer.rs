//! Refusals that an MCP client takes as the answer to one request, and not as the end of its session.

use crate::denial::explain;
use crate::json::quoted;
use crate::{DecisionId, Finding};

/// Outside the range that JSON-RPC reserves, whose codes clients give meanings of their own.
const REFUSED: i32 = -31403;

/// One request, as far as its answer needs it.
#[derive(Clone, Debug)]
pub struct Request {
    /// As JSON text.
    pub id: String,
    pub is_tool_call: bool,
    pub stateless: bool,
}

impl Request {
    /// A refused call is a failed tool result, so that the model reads the reason and can go on.
    pub fn refusal(&self, message: &str, decision: DecisionId) -> String {
        let (id, message) = (&self.id, quoted(message));
        if self.is_tool_call {
            let kind = if self.stateless { r#""resultType":"complete","# } else { "" };
            let result = format!(r#"{{{kind}"content":[{{"type":"text","text":{message}}}],"isError":true}}"#);
            format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#)
        } else {
            let error = format!(r#"{{"code":{REFUSED},"message":{message},"data":{{"decision":"{decision}"}}}}"#);
            format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#)
        }
    }
}

/// The requests of one body.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    pub requests: Vec<Request>,
    pub batch: bool,
}

impl Caller {
    pub fn refuse_all(&self, finding: &Finding, decision: DecisionId) -> Option<String> {
        let message = &explain(finding, Some(decision));
        join(self.requests.iter().map(|request| request.refusal(message, decision)).collect(), self.batch)
    }
}

pub fn join(mut answers: Vec<String>, batch: bool) -> Option<String> {
    if batch && !answers.is_empty() { Some(format!("[{}]", answers.join(","))) } else { answers.pop() }
}
