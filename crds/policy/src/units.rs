//! Durations, sizes and times, as Kubernetes users write them.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

/// A number of bytes: a plain number, or text such as `16Mi`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a size such as 65536, 500Ki or 16Mi")]
pub enum Quantity {
    Bytes(u64),
    Text(String),
}

impl Quantity {
    pub fn bytes(&self) -> Result<u64, String> {
        match self {
            Self::Bytes(bytes) => Ok(*bytes),
            Self::Text(text) => parse_size(text),
        }
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({"x-kubernetes-int-or-string": true})
    }
}

fn split_number(text: &str) -> Option<(f64, &str)> {
    let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok()?, rest))
}

/// Parses `65536`, `500k`, `16Mi` or `1.5GiB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let wrong = || format!("{text:?} is not a size; write it like 65536, 500Ki or 16Mi");
    let (number, unit) = split_number(text.trim()).ok_or_else(wrong)?;
    let scale: u64 = match unit.trim_start().trim_end_matches('B') {
        "" => 1,
        "k" | "K" => 1_000,
        "M" => 1_000_000,
        "G" => 1_000_000_000,
        "Ki" => 1 << 10,
        "Mi" => 1 << 20,
        "Gi" => 1 << 30,
        _ => return Err(wrong()),
    };
    Ok((number * scale as f64) as u64)
}

/// Parses `100ms`, `30s`, `1h30m` or `7d`. Zero is refused.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const MOST_SECONDS: f64 = 3650.0 * 86_400.0;
    let wrong = || format!("{text:?} is not a duration; write it like 100ms, 30s, 5m, 1h30m or 7d");
    let (mut rest, mut seconds) = (text.trim(), 0.0);
    while !rest.is_empty() {
        let (number, tail) = split_number(rest).ok_or_else(wrong)?;
        let (unit, tail) = tail.split_at(tail.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(tail.len()));
        seconds += number
            * match unit {
                "ms" => 0.001,
                "s" => 1.0,
                "m" => 60.0,
                "h" => 3600.0,
                "d" => 86_400.0,
                _ => return Err(wrong()),
            };
        rest = tail;
    }
    if (0.001..=MOST_SECONDS).contains(&seconds) { Ok(Duration::from_secs_f64(seconds)) } else { Err(wrong()) }
}

/// Parses an RFC 3339 time.
pub fn parse_time(text: &str) -> Result<SystemTime, String> {
    let time = text.parse::<jiff::Timestamp>();
    time.map(Into::into).map_err(|_| format!("{text:?} is not a time; write it like 2030-01-31T18:00:00Z"))
}
