//! A body that is too large to hold is still read as the files in it.

use outrider_inspect::body::sniff::Media;
use outrider_inspect::body::windows::{Item, Windows};
use outrider_inspect::body::{ArchiveLimit, Format};
use proptest::prelude::*;

use crate::files::packed;
use crate::splits::seeded;

const NEEDLE: &str = "the needle stands here, whole";

fn items(media: &Media, body: &[u8], round: usize) -> Vec<Item> {
    let (mut windows, mut items) = (Windows::new(media), Vec::new());
    for (round, is_last) in body.chunks(round).map(|round| (round, false)).chain([(&[][..], true)]) {
        windows.feed(round, is_last);
        items.extend(std::iter::from_fn(|| windows.next_item()));
        assert!(windows.held() < 8 << 20);
    }
    items
}

fn lines(count: u64) -> String {
    (0..count).map(|line| format!("line {} of the notes\n", line.wrapping_mul(0x9e37_79b9_7f4a_7c15))).collect()
}

fn has_needle_as_text(items: &[Item]) -> bool {
    let has_needle = |bytes| memchr::memmem::find(bytes, NEEDLE.as_bytes()).is_some();
    items.iter().any(|item| matches!(item, Item::Window(Format::Text, bytes) if has_needle(bytes)))
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn any_split_of_any_wrapping_shows_each_text_whole_and_as_text(
        (before, after) in prop_oneof![(0..9000_u64, 0..9000_u64), (0..9_u64, 0..9_u64)],
        layers in prop::collection::vec(0..3_usize, 0..4),
        wrapping in 0..3,
        round in 700..400_000_usize,
    ) {
        let file = packed(&format!("{}{NEEDLE}\n{}", lines(before), lines(after)), &layers);
        let chunk = |chunk: &[u8]| [format!("{:x};chunk-signature=0\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat();
        let (media, body) = match wrapping {
            0 => (Media::Binary, file),
            1 => {
                let parts = [&b"--edge\r\n\r\n%PDF-1.7\r\n--edge\r\nname: a\r\n\r\n"[..], &file, b"\r\n--edge--\r\n"];
                (Media::Multipart { boundary: b"edge".into() }, parts.concat())
            }
            _ => (Media::Chunked(Media::Binary.into()), file.chunks(13).chain([&[][..]]).flat_map(chunk).collect()),
        };
        let items = items(&media, &body, round);
        prop_assert!(has_needle_as_text(&items));
        prop_assert!(wrapping == 1 || !items.iter().any(|item| !matches!(item, Item::Window(Format::Text | Format::Opaque, _))));
    }
}

#[test]
fn archives_have_the_same_limits_as_held_ones() {
    let past = |body: &[u8], limit| items(&Media::Binary, body, 1 << 18).contains(&Item::Past(limit));
    assert!(has_needle_as_text(&items(&Media::Binary, &packed(NEEDLE, &[0, 2, 0, 2]), 999)));
    assert!(past(&packed(NEEDLE, &[0, 2, 0, 2, 0]), ArchiveLimit::Depth));
    assert!(past(&packed(&"a".repeat(20 << 20), &[0, 0]), ArchiveLimit::Expansion));
}

#[test]
fn a_damaged_member_is_unread_and_what_follows_it_is_read() {
    let mut damaged = packed(&lines(5000), &[0]);
    damaged[10..5000].fill(0xff);
    let items = items(&Media::Binary, &[damaged, packed(NEEDLE, &[0])].concat(), 4000);
    assert!(items.contains(&Item::Unread) && has_needle_as_text(&items));
}
