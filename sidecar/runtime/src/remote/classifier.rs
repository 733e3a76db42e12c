//! The `/predict` of Hugging Face's text-embeddings-inference.

use outrider_inspect::RemoteFinding;
use serde::Deserialize;
use serde_json::json;

use super::Server;
use super::pieces::{Piece, Sizes};

/// A piece fits the 512 tokens that most classifiers read, and a batch the server's default limit.
pub(super) const SIZES: Sizes = Sizes { piece_bytes: 1000, overlap_bytes: 200, batch_bytes: 32_000, batch_pieces: 32 };

#[derive(Deserialize)]
struct Prediction {
    label: String,
    score: f32,
}

pub(super) async fn predict<'p, 't>(
    server: &Server<'_>,
    batch: &'p [Piece<'t>],
) -> Result<Vec<(&'p Piece<'t>, RemoteFinding)>, String> {
    // A flat list of two would be one pair of texts.
    let inputs: Vec<_> = batch.iter().map(|piece| [piece.text]).collect();
    let predictions: Vec<Vec<Prediction>> = server.post(json!({"inputs": inputs, "truncate": true})).await?;
    if predictions.len() != batch.len() {
        return Err(server.malformed());
    }
    let found = batch.iter().zip(predictions).filter_map(|(piece, predictions)| {
        let counted = predictions.into_iter().filter(|it| server.remote.counts(&it.label, it.score));
        let Prediction { label, score } = counted.max_by(|one, other| one.score.total_cmp(&other.score))?;
        Some((piece, RemoteFinding { span: 0..piece.text.len(), label, score }))
    });
    Ok(found.collect())
}
