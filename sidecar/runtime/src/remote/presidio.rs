//! The `/analyze` of Presidio's analyzer. A batch goes as one text, since only its newer releases take a list.

use outrider_inspect::RemoteFinding;
use serde::Deserialize;
use serde_json::json;

use super::Server;
use super::pieces::{Piece, Sizes};

pub(super) const SIZES: Sizes =
    Sizes { piece_bytes: 16 << 10, overlap_bytes: 200, batch_bytes: 16 << 10, batch_pieces: 512 };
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

pub(super) async fn analyze<'p, 't>(
    server: &Server<'_>,
    batch: &'p [Piece<'t>],
) -> Result<Vec<(&'p Piece<'t>, RemoteFinding)>, String> {
    let (remote, text) = (server.remote, batch.iter().map(|piece| piece.text).collect::<Vec<_>>().join(SEPARATOR));
    let mut request = json!({"text": text, "language": remote.language});
    if !remote.labels.is_empty() {
        request["entities"] = remote.labels.iter().map(|label| label.to_uppercase()).collect();
    }
    let entities: Vec<Entity> = server.post(request).await?;
    let offsets: Vec<_> = text.char_indices().map(|(at, _)| at).chain([text.len()]).collect();
    let mut found = Vec::new();
    for Entity { entity_type, start, end, score } in
        entities.into_iter().filter(|it| remote.counts(&it.entity_type, it.score))
    {
        let (&start, &end) = offsets.get(start).zip(offsets.get(end)).ok_or_else(|| server.malformed())?;
        let mut from = 0;
        for piece in batch {
            let span = start.max(from) - from..end.min(from + piece.text.len()).saturating_sub(from);
            found
                .extend((!span.is_empty()).then(|| (piece, RemoteFinding { span, label: entity_type.clone(), score })));
            from += piece.text.len() + SEPARATOR.len();
        }
    }
    Ok(found)
}
