//! Shows `bench/fit` how the injection guard weighs texts, so that the fit holds no copy of that logic.
//!
//! Reads texts with a NUL after each. Writes a line of JSON for each: a list of its passages.
//! With `--definitions` the texts are tool definitions, and the cues of a passage are rules of `overreach.txt`.

use std::io::{self, BufRead, BufWriter, Write};

use outrider_native::{Context, Passage, Path, Scanner, Scratch, Source, Wanted};

fn main() -> io::Result<()> {
    let (scanner, mut scratch) = (Scanner::default().with_path(Path::Reference), Scratch::default());
    let mut out = BufWriter::new(io::stdout().lock());
    let are_definitions = std::env::args().any(|argument| argument == "--definitions");
    let source = if are_definitions { Source::ToolDefinition } else { Source::Data };
    for text in io::stdin().lock().split(0) {
        scanner.scan(&text?, Wanted::INJECTION, Context { source, ..Context::default() }, &mut scratch);
        writeln!(out, "[{}]", scratch.passages().iter().map(as_json).collect::<Vec<_>>().join(","))?;
    }
    out.flush()
}

/// Words hold nothing that JSON must escape.
fn as_json(Passage { points, cues, words, word_share }: &Passage) -> String {
    let cues: Vec<_> = cues.iter().map(|(cue, share)| format!("[{cue},{share}]")).collect();
    let (cues, words) = (cues.join(","), words.join(" "));
    format!(r#"{{"points":{points},"cues":[{cues}],"words":"{words}","word_share":{word_share}}}"#)
}
