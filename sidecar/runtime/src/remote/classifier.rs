//! The `/predict` of Hugging Face's text-embeddings-inference.

use outrider_inspect::RemoteFinding;
use serde::Deserialize;
use serde_json::json;

use super::Server;
use super::pieces::Sizes;

/// A piece fits the 512 tokens that most classifiers read, and a batch the server's default limit.
pub(super) const SIZES: Sizes = Sizes { piece_bytes: 1000, overlap_bytes: 200, batch_bytes: 32_000, batch_pieces: 32 };

#[derive(Deserialize)]
struct Prediction {
    label: String,
    score: f32,
}

/// Gives the findings of each text.
pub(super) async fn predict(server: &Server<'_>, batch: &[&str]) -> Result<Vec<Vec<RemoteFinding>>, String> {
    // A flat list of two would be one pair of texts.
    let inputs: Vec<_> = batch.iter().map(|text| [text]).collect();
    let predictions: Vec<Vec<Prediction>> = server.post(json!({"inputs": inputs, "truncate": true})).await?;
    if predictions.len() != batch.len() || predictions.iter().any(Vec::is_empty) {
        return Err(server.malformed());
    }
    let found = batch.iter().zip(predictions).map(|(text, predictions)| {
        let counted = predictions.into_iter().filter(|it| server.remote.counts(&it.label, it.score));
        let best = counted.max_by(|one, other| one.score.total_cmp(&other.score));
        Vec::from_iter(best.map(|Prediction { label, score }| RemoteFinding { span: 0..text.len(), label, score }))
    });
    Ok(found.collect())
}
