//! Numbers as people write them in flags and variables, and as tables show them.

use std::str::FromStr;
use std::time::Duration;

use crate::error::{Result, invalid};

pub(crate) fn parse_count<T: FromStr>(text: &str) -> Result<T> {
    text.trim().parse().map_err(|_| invalid!("`{text}` is not a whole number in range"))
}

/// Reads `1`, `true`, `on` or `yes`, or their opposites.
pub fn parse_switch(text: &str) -> Result<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "on" | "yes" | "enable" | "enabled" => Ok(true),
        "0" | "false" | "off" | "no" | "disable" | "disabled" => Ok(false),
        _ => Err(invalid!("`{text}` is neither on (1) nor off (0)")),
    }
}

/// Reads `1048576`, `1MiB` or `1M`. As in GNU's tools, `MB` is a power of ten.
pub fn parse_bytes(text: &str) -> Result<u64> {
    let (number, unit) = split_unit(text);
    let scale = ["k", "m", "g", "t"].iter().zip(1..).find_map(|(letter, power)| {
        match unit.strip_prefix(letter)? {
            "" | "ib" => Some(1024u64.pow(power)),
            "b" => Some(1000u64.pow(power)),
            _ => None,
        }
    });
    let scale = scale.or(matches!(&*unit, "" | "b").then_some(1));
    let bytes = scale.and_then(|scale| number.parse::<u64>().ok()?.checked_mul(scale));
    bytes.ok_or_else(|| invalid!("`{text}` is not a size such as 1048576 or 64MiB"))
}

/// Reads `500ms`, `30s`, `1.5m`, `2h`, `7d`, or a number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let (number, unit) = split_unit(text);
    let scale = match &*unit {
        "ms" => Some(1e-3),
        "" | "s" => Some(1.0),
        "m" | "min" => Some(60.0),
        "h" => Some(3600.0),
        "d" => Some(86_400.0),
        _ => None,
    };
    let seconds = scale.and_then(|scale| Some(number.parse::<f64>().ok()? * scale));
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or_else(|| invalid!("`{text}` is not a time such as 500ms, 30s or 5m"))
}

/// Writes a number to four significant digits, or `-`.
pub fn figure(number: Option<f64>) -> String {
    match number {
        Some(number) if number.is_normal() => {
            let decimals = (3.0 - number.abs().log10().floor()).clamp(0.0, 9.0) as usize;
            format!("{number:.decimals$}")
        }
        Some(number) => number.to_string(),
        None => "-".to_owned(),
    }
}

/// Writes seconds since 1970 as a day in UTC, such as `2025-03-14`, or `-`.
#[cfg(feature = "formats")]
pub fn day(date: Option<i64>) -> String {
    // The format has four digits for the year.
    let seconds = date.and_then(|it| u64::try_from(it).ok()).filter(|&it| it < 253_402_300_800);
    let time = seconds.map(|it| std::time::UNIX_EPOCH + Duration::from_secs(it));
    time.map_or("-".to_owned(), |it| humantime::format_rfc3339(it).to_string()[..10].to_owned())
}

fn split_unit(text: &str) -> (&str, String) {
    let text = text.trim();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    (number.trim(), text[number.len()..].to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, bytes) in [("0", 0), ("7B", 7), ("2k", 2048), ("3 MiB", 3 << 20), ("1kB", 1000)]
        {
            assert_eq!(parse_bytes(text), Ok(bytes));
        }
        for text in ["", "-1", "1.5", "1X", "99999999999T"] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn figures_keep_four_digits() {
        let shown = [0.0123456, 1.5, 12345.6].map(|number| figure(Some(number)));
        assert_eq!(shown, ["0.01235", "1.500", "12346"]);
    }

    #[test]
    fn durations() {
        for (text, ms) in [("500ms", 500), ("2", 2000), ("1.5m", 90_000), ("1h", 3_600_000)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)));
        }
        for text in ["", "s", "-1s", "inf", "1e400", "3 days"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
