//! The line of each field of a YAML document, for messages.

use std::fmt;

use serde::Deserialize;
use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

/// The lines of a document's keys and items, in the shape of the document.
#[derive(Debug, Default)]
pub(super) struct Lines(Vec<(String, u64, Lines)>);

impl Lines {
    /// The line of the deepest part of a path such as `spec.guards[0].action` that the document has.
    pub fn find(&self, path: &str) -> u64 {
        self.deepest(path).or(self.0.first().map(|(_, line, _)| *line)).unwrap_or(1)
    }

    /// A key may hold dots itself, as a label's does.
    fn deepest(&self, path: &str) -> Option<u64> {
        const SEPARATORS: [char; 3] = ['.', '[', ']'];
        let path = path.trim_start_matches(SEPARATORS);
        self.0.iter().find_map(|(key, line, inner)| {
            let rest =
                path.strip_prefix(key.as_str()).filter(|rest| rest.is_empty() || rest.starts_with(SEPARATORS))?;
            Some(inner.deepest(rest).unwrap_or(*line))
        })
    }
}

impl<'de> Deserialize<'de> for Lines {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LinesVisitor)
    }
}

struct LinesVisitor;

macro_rules! scalars {
    ($($method:ident($type:ty)),*) => {
        $(fn $method<E>(self, _: $type) -> Result<Lines, E> {
            Ok(Lines::default())
        })*
    };
}

impl<'de> Visitor<'de> for LinesVisitor {
    type Value = Lines;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any YAML")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str), visit_bytes(&[u8]));

    fn visit_unit<E>(self) -> Result<Lines, E> {
        Ok(Lines::default())
    }

    fn visit_none<E>(self) -> Result<Lines, E> {
        Ok(Lines::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Lines, A::Error> {
        let mut lines = Vec::new();
        while let Some(item) = items.next_element::<Spanned<Lines>>()? {
            lines.push((lines.len().to_string(), item.referenced.line(), item.value));
        }
        Ok(Lines(lines))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Lines, A::Error> {
        let mut lines = Vec::new();
        while let Some(key) = fields.next_key::<Spanned<serde_json::Value>>()? {
            match key.value {
                serde_json::Value::String(name) => lines.push((name, key.referenced.line(), fields.next_value()?)),
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        Ok(Lines(lines))
    }
}
