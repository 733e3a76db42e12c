//! The readers of commands, scripts, patches and pushes end, within their bounds, on any input.

use outrider_actions::{Action, patch, script, shell};
use outrider_inspect::git::{Commands, Item, PushError, Reader};

pub fn shell(data: &[u8]) {
    let line = String::from_utf8_lossy(data);
    let described: usize = shell::read(&line).iter().flat_map(Action::describe).map(|(_, target)| target.len()).sum();
    assert!(described <= 8 << 20);
}

/// A patch that values are restored in is a whole string of the script.
pub fn script(data: &[u8]) {
    let source = String::from_utf8_lossy(data);
    for literal in script::read(&source).patches {
        let quotes = [literal.inside.start - 1, literal.inside.end].map(|at| source.as_bytes()[at]);
        assert_eq!(quotes, [literal.quote; 2]);
    }
}

pub fn patch(data: &[u8]) {
    assert!(patch::files(&String::from_utf8_lossy(data), 16).len() <= 20);
}

/// The content of each object, and the bytes that were passed.
fn read_pack(pack: &[u8], id_bytes: usize, piece: usize) -> Result<(Vec<Vec<u8>>, Vec<u8>), PushError> {
    let (mut reader, mut contents, mut passed) = (Reader::new(id_bytes, 0), Vec::new(), Vec::new());
    for piece in pack.chunks(piece) {
        reader.feed(piece);
        while let Some(item) = reader.next_item()? {
            match item {
                Item::Content(content) => contents.push(content.bytes.to_vec()),
                Item::Passed(bytes) => passed.extend(bytes),
            }
        }
    }
    passed.extend(reader.finish()?);
    Ok((contents, passed))
}

/// The first byte says how the pack is split. Any split gives the same objects, and passes the same bytes.
pub fn push(data: &[u8]) {
    let Some((&piece, body)) = data.split_first() else { return };
    let Ok(Some((commands, length))) = Commands::parse(body, true) else { return };
    let read = |piece| read_pack(&body[length..], commands.id_bytes(), piece).ok();
    let whole = read(usize::MAX);
    assert_eq!(whole, read(usize::from(piece) + 1));
    assert!(whole.is_none_or(|(_, passed)| passed == body[length..]));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    /// A seed with some bytes changed, left out or repeated.
    fn mutated(seed: &'static [u8]) -> impl Strategy<Value = Vec<u8>> {
        let change = (0..seed.len(), 0..seed.len(), 0..4u8, any::<u8>());
        proptest::collection::vec(change, 0..5).prop_map(move |changes| {
            changes.into_iter().fold(seed.to_vec(), |mut bytes, (at, other, how, byte)| {
                let at = at.min(bytes.len() - 1);
                match how {
                    0 => bytes[at] = byte,
                    1 => bytes[at] = seed[other],
                    2 => drop(bytes.remove(at)),
                    _ => drop(bytes.splice(at..at, seed[other..].iter().copied().take(byte.into()))),
                }
                bytes
            })
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(17), failure_persistence: None, ..Default::default() })]

        #[test]
        fn shell(input in mutated(include_bytes!("../../cases/shell/seed"))) {
            super::shell(&input);
        }

        #[test]
        fn script(input in mutated(include_bytes!("../../cases/script/seed"))) {
            super::script(&input);
        }

        #[test]
        fn patch(input in mutated(include_bytes!("../../cases/patch/seed"))) {
            super::patch(&input);
        }

        #[test]
        fn push(input in mutated(include_bytes!("../../cases/push/seed"))) {
            super::push(&input);
        }
    }
}
