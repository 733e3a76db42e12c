//! The pause that a busy service asks for.

use std::time::Duration;

use jiff::Timestamp;

/// The header holds seconds or a date.
pub fn retry_after(value: &str, now: Timestamp) -> Option<Duration> {
    let until_date = || jiff::fmt::rfc2822::parse(value).ok()?.timestamp().duration_since(now).try_into().ok();
    value.parse().ok().map(Duration::from_secs).or_else(until_date)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_as_seconds_or_as_a_date() {
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        let values = ["7", "Tue, 01 Jan 2030 00:01:00 GMT", "Mon, 31 Dec 2029 00:00:00 GMT", "soon"];
        let seconds = values.map(|value| retry_after(value, now).map(|pause| pause.as_secs()));
        assert_eq!(seconds, [Some(7), Some(60), None, None]);
    }
}
