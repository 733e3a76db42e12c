//! The `/analyze` of Presidio's analyzer. A batch goes as one text, since only its newer releases take a list.

use outrider_inspect::RemoteFinding;
use serde::Deserialize;
use serde_json::json;

use super::Server;
use super::pieces::Sizes;

/// A transformer on a CPU gets through one batch well within the default timeout.
pub(super) const SIZES: Sizes =
    Sizes { piece_bytes: 8 << 10, overlap_bytes: 200, batch_bytes: 8 << 10, batch_pieces: 512 };
/// It ends a sentence, so that no entity runs from one piece into the next.
const SEPARATOR: &str = "\n.\n";

#[derive(Deserialize)]
struct Entity {
    entity_type: String,
    /// In code points, as Python counts.
    start: usize,
    end: usize,
    score: f32,
}

/// Gives the findings of each text.
pub(super) async fn analyze(server: &Server<'_>, batch: &[&str]) -> Result<Vec<Vec<RemoteFinding>>, String> {
    let (remote, text) = (server.remote, batch.join(SEPARATOR));
    let mut request = json!({"text": text, "language": remote.language});
    if !remote.labels.is_empty() {
        request["entities"] = remote.labels.iter().map(|label| label.to_uppercase()).collect();
    }
    let entities: Vec<Entity> = server.post(request).await?;
    let offsets: Vec<_> = text.char_indices().map(|(at, _)| at).chain([text.len()]).collect();
    let mut found = vec![Vec::new(); batch.len()];
    for Entity { entity_type, start, end, score } in
        entities.into_iter().filter(|it| remote.counts(&it.entity_type, it.score))
    {
        let span = offsets.get(start).zip(offsets.get(end)).filter(|(start, end)| start <= end);
        let ((&start, &end), mut from) = (span.ok_or_else(|| server.malformed())?, 0);
        for (piece, found) in batch.iter().zip(&mut found) {
            let span = start.max(from) - from..end.min(from + piece.len()).saturating_sub(from);
            found.extend((!span.is_empty()).then(|| RemoteFinding { span, label: entity_type.clone(), score }));
            from += piece.len() + SEPARATOR.len();
        }
    }
    Ok(found)
}
