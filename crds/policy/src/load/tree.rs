//! A YAML document as JSON, with the line of each field.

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
        let (mut node, mut line) = (self, self.0.first().map_or(1, |first| first.1));
        for step in path.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
            match node.0.iter().find(|(key, ..)| key == step) {
                Some((_, at, inner)) => (node, line) = (inner, *at),
                None => break,
            }
        }
        line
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

/// Every document of a file that isn't empty.
pub(super) fn documents<T: serde::de::DeserializeOwned>(text: &str) -> Result<Vec<T>, serde_saphyr::Error> {
    serde_saphyr::from_str_multiple(text)
}
