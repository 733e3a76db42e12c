//! Any other YAML file that users write, read with the same limits and the same help as a policy's.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::FileError;
use super::text::{Unreadable, decode, documents};
use super::tree::Lines;
use crate::diagnostic::decode_at;

/// A file with one document.
pub struct YamlFile<'a> {
    name: &'a str,
    value: Value,
    lines: Option<Lines>,
}

impl<'a> YamlFile<'a> {
    pub fn read(name: &'a str, content: &[u8]) -> Result<Self, FileError> {
        let whole = |Unreadable { line, message }| FileError { file: name.into(), line, field: String::new(), message };
        let text = decode(content).map_err(whole)?;
        match <[Value; 1]>::try_from(documents(&text).map_err(whole)?) {
            Ok([value]) => Ok(Self { name, value, lines: documents(&text).unwrap_or_default().pop() }),
            Err(all) => Err(whole(Unreadable { line: 1, message: format!("has {} documents; write one", all.len()) })),
        }
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, FileError> {
        decode_at("", &self.value).map_err(|wrong| self.problem(&wrong.field, &wrong.message))
    }

    pub fn line_of(&self, field: &str) -> u64 {
        self.lines.as_ref().map_or(1, |lines| lines.find(field))
    }

    pub fn problem(&self, field: &str, message: &str) -> FileError {
        FileError { file: self.name.into(), line: self.line_of(field), field: field.into(), message: message.into() }
    }
}
