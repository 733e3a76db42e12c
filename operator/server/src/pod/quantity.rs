//! Kubernetes quantities, counted in the unit that the API server rounds to: thousandths of a core, or bytes.

use serde_json::Value;

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const STORAGE: &str = "ephemeral-storage";

const BINARY_SUFFIXES: [(&str, i32); 6] = [("Ki", 10), ("Mi", 20), ("Gi", 30), ("Ti", 40), ("Pi", 50), ("Ei", 60)];
const DECIMAL_SUFFIXES: [(&str, i32); 9] =
    [("n", -9), ("u", -6), ("m", -3), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];

/// The amount of `resource` in a list such as `limits`. Exact up to 2^53, and at most `u64::MAX`.
pub fn amount(list: &Value, resource: &str) -> Option<u64> {
    Some(scaled(&list[resource], if resource == CPU { 3 } else { 0 })?.ceil() as u64)
}

/// A quantity times ten to the power of `exponent`.
pub fn scaled(quantity: &Value, exponent: i32) -> Option<f64> {
    let text = quantity.as_str().map_or_else(|| quantity.to_string(), str::to_owned);
    let split =
        |suffixes: &[(&str, i32)]| suffixes.iter().find_map(|(end, power)| Some((text.strip_suffix(end)?, *power)));
    let (number, twos) = split(&BINARY_SUFFIXES).unwrap_or((&text, 0));
    let written_exponent =
        || number.split_once(['e', 'E']).and_then(|(digits, power)| Some((digits, power.parse().ok()?)));
    let (digits, tens) = split(&DECIMAL_SUFFIXES).or_else(written_exponent).unwrap_or((number, 0));
    // Scaling in the text rounds once: 1.1 * 1000.0 is above 1100.
    let value = format!("{digits}e{}", tens.saturating_add(exponent)).parse::<f64>().ok()?;
    (value >= 0.0).then(|| value * 2f64.powi(twos))
}

pub fn quantity(amount: u64, resource: &str) -> Value {
    match resource {
        CPU => format!("{amount}m"),
        _ if amount.is_multiple_of(1 << 20) => format!("{}Mi", amount >> 20),
        _ => amount.to_string(),
    }
    .into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_form_of_a_quantity_is_read() {
        for (text, millis) in [(json!("1.1"), 1100), (json!(2), 2000), (json!("250m"), 250), (json!("100u"), 1)] {
            assert_eq!(amount(&json!({CPU: text}), CPU), Some(millis));
        }
        for (text, bytes) in [("1.5Gi", 3 << 29), ("129e6", 129_000_000), ("2Ti", 2 << 40), ("99Ei", u64::MAX)] {
            assert_eq!(amount(&json!({MEMORY: text}), MEMORY), Some(bytes));
        }
        for wrong in [json!(""), json!("Mi"), json!("-1"), json!("NaN"), json!("1e"), json!("1e2e3"), Value::Null] {
            assert_eq!(amount(&json!({MEMORY: wrong}), MEMORY), None);
        }
    }

    #[test]
    fn any_amount_is_read_back_as_it_was_written() {
        let mut state = 15u64;
        for _ in 0..2000 {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let value = (state >> 40) << (state % 29);
            for resource in [CPU, MEMORY] {
                assert_eq!(amount(&json!({resource: quantity(value, resource)}), resource), Some(value));
            }
        }
    }
}
