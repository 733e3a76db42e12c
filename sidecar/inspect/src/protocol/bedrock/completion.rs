//! The models that only continue a text under InvokeModel. Each family has its own name for the text.

use crate::json::Value;
use crate::protocol::delta::ANSWER;
use crate::protocol::shape::{Role, Shape};

/// Llama's, Titan's and the older Claude's.
const TEXTS: [&str; 3] = ["generation", "outputText", "completion"];
/// Titan's, Mistral's and Command's lists, and the text in each entry.
const LISTS: [(&str, &str); 3] = [("results", "outputText"), ("outputs", "text"), ("generations", "text")];

/// Each text, with its number among the alternatives.
fn texts(reply: Value<'_>) -> impl Iterator<Item = (u64, Value<'_>)> {
    let listed = move |(list, key)| (0..).zip(reply.get(list).elements().map(move |entry| entry.get(key)));
    let alone = TEXTS.into_iter().map(move |key| (0, reply.get(key)));
    alone.chain(LISTS.into_iter().flat_map(listed)).filter(|(_, text)| text.is_string())
}

pub fn read_reply(reply: Value<'_>, shape: &mut Shape) {
    for (_, text) in texts(reply) {
        shape.claim();
        shape.mark(Role::Answer, text);
    }
    shape.count_tokens(reply, &["prompt_token_count", "inputTextTokenCount"], &["generation_token_count"]);
}

pub fn read_event(event: Value<'_>, shape: &mut Shape) -> bool {
    let mut is_read = false;
    for (number, text) in texts(event) {
        shape.push_text((ANSWER, number), Role::Answer, text);
        is_read = true;
    }
    if is_read {
        shape.count_tokens(event.get("amazon-bedrock-invocationMetrics"), &["inputTokenCount"], &["outputTokenCount"]);
    }
    is_read
}
