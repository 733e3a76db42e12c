//! The text of an office file's XML, as its reader sees it: an editor cuts a word into runs wherever it likes.

use std::io::{BufReader, Read};

use quick_xml::escape::unescape;
use quick_xml::events::Event;

/// The elements that end inside a paragraph.
const INLINE: [&str; 11] = ["t", "r", "rPr", "span", "a", "hyperlink", "ins", "smartTag", "instrText", "b", "i"];
const SPACES: [&str; 5] = ["tab", "br", "cr", "s", "line-break"];
/// A shorter attribute is a style's name or a number.
const TELLING: usize = 20;

/// Gives `visit` the paragraphs, about `window` bytes at a time, and then the attributes that could hold something.
pub fn read(xml: impl Read, window: usize, mut visit: impl FnMut(&[u8])) -> Result<(), quick_xml::Error> {
    let (mut reader, mut buffer) = (quick_xml::Reader::from_reader(BufReader::new(xml)), Vec::new());
    let (mut text, mut attributes) = (Vec::new(), Vec::new());
    let is_one_of = |name: &str, names: &[&str]| names.contains(&name);
    let outcome = loop {
        buffer.clear();
        match reader.read_event_into(&mut buffer) {
            Ok(Event::Start(tag) | Event::Empty(tag)) => {
                text.extend(is_one_of(tag.local_name().as_ref(), &SPACES).then_some(b' '));
                for attribute in tag.attributes().flatten() {
                    let value: &[u8] = (*attribute.value).as_ref();
                    let is_schema =
                        attribute.key.as_namespace_binding().is_some() || value.starts_with(b"http://schemas.");
                    if (value.len() >= TELLING || value.contains(&b'@')) && !is_schema {
                        attributes.extend(value.iter().chain(b"\n"));
                    }
                }
            }
            Ok(Event::End(tag)) if is_one_of(tag.local_name().as_ref(), &INLINE) => {}
            Ok(Event::End(_)) => text.extend(text.last().is_some_and(|last| *last != b'\n').then_some(b'\n')),
            Ok(Event::GeneralRef(name)) => {
                let reference = format!("&{};", String::from_utf8_lossy((*name).as_ref()));
                text.extend(unescape(&reference).unwrap_or_default().bytes());
            }
            Ok(Event::Eof) => break Ok(()),
            Ok(other) => text.extend_from_slice((*other).as_ref()),
            Err(error) => break Err(error),
        }
        for full in [&mut text, &mut attributes].into_iter().filter(|it| it.len() > window && it.ends_with(b"\n")) {
            visit(&std::mem::take(full));
        }
    };
    visit(&text);
    visit(&attributes);
    outcome
}
