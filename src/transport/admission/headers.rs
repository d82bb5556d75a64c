//! Reads `Retry-After`, the IETF drafts' `RateLimit` headers and the `X-RateLimit` conventions.

use std::time::Duration;

use http::HeaderMap;
use jiff::fmt::{rfc2822, strtime};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::rate_limiter::Allowance;

/// A number of seconds above this is a Unix time, and one a thousand times that is in milliseconds.
const MIN_UNIX_SECONDS: f64 = 1e9;
/// RFC 850 and asctime, which RFC 9110 requires a recipient to accept.
const OBSOLETE_DATE_FORMATS: [&str; 2] = ["%A, %d-%b-%y %H:%M:%S GMT", "%a %b %e %H:%M:%S %Y"];

/// The delay that `Retry-After` or one of its variants requests, or else an exhausted allowance's.
pub fn parse_retry_delay(headers: &HeaderMap) -> Option<Duration> {
    let milliseconds = ["retry-after-ms", "x-ms-retry-after-ms"]
        .iter()
        .find_map(|name| convert_seconds(get_text(headers, name)?.parse::<f64>().ok()? / 1e3));
    let standard = || {
        let values = ["retry-after", "x-retry-after"]
            .iter()
            .flat_map(|name| headers.get_all(*name));
        (values.filter_map(|value| parse_delay(value.to_str().ok()?, headers))).max()
    };
    let until_reset = || {
        let exhausted = parse_allowance(headers).filter(|limit| limit.remaining_count == 0);
        exhausted.map(|limit| limit.reset_after)
    };
    milliseconds.or_else(standard).or_else(until_reset)
}

/// The allowance with the fewest remaining requests, if the headers state one with its reset time.
pub fn parse_allowance(headers: &HeaderMap) -> Option<Allowance> {
    let mut allowances = Vec::new();
    for (name, value) in headers {
        let name = name.as_str();
        if !name.contains("ratelimit") && !name.contains("rate-limit") {
            continue;
        }
        let text = value.to_str().unwrap_or_default();
        if name == "ratelimit" {
            // Draft 7 has one dictionary. Later drafts have a list, with one item for each policy.
            let separator = if text.contains("remaining=") {
                '\n'
            } else {
                ','
            };
            let items = text.split(separator);
            allowances.extend(items.filter_map(|item| parse_combined_field(item, headers)));
        } else if name.contains("remaining") && !name.contains("tokens") {
            let reset = get_text(
                headers,
                &format!("{}-after", name.replace("remaining", "reset")),
            )
            .or_else(|| get_text(headers, &name.replace("remaining", "reset")));
            allowances.extend(reset.and_then(|reset| create_allowance(text, reset, headers)));
        }
    }
    (allowances.into_iter()).min_by(|first, other| {
        (first.remaining_count.cmp(&other.remaining_count))
            .then(other.reset_after.cmp(&first.reset_after))
    })
}

fn parse_combined_field(item: &str, headers: &HeaderMap) -> Option<Allowance> {
    let find_parameter = |names: [&str; 2]| {
        let mut parameters = item
            .split([',', ';'])
            .filter_map(|pair| pair.split_once('='));
        parameters.find_map(|(name, value)| names.contains(&name.trim()).then_some(value))
    };
    create_allowance(
        find_parameter(["r", "remaining"])?,
        find_parameter(["t", "reset"])?,
        headers,
    )
}

fn create_allowance(remaining: &str, reset: &str, headers: &HeaderMap) -> Option<Allowance> {
    // Some targets send -1 for "unlimited".
    let remaining_count = remaining.trim().parse().ok().filter(|count| *count >= 0.0);
    Some(Allowance {
        remaining_count: remaining_count.map(|count: f64| count as u64)?,
        reset_after: parse_delay(reset, headers)?,
    })
}

/// Parses seconds, a duration such as `6m0s`, a Unix time, an HTTP date or an RFC 3339 time.
fn parse_delay(text: &str, headers: &HeaderMap) -> Option<Duration> {
    let text = text.trim();
    let time = match text.parse::<f64>() {
        Ok(number) if number < MIN_UNIX_SECONDS => return convert_seconds(number),
        Ok(number) if number < MIN_UNIX_SECONDS * 1e3 => convert_unix_milliseconds(number * 1e3),
        Ok(number) if number.is_finite() => convert_unix_milliseconds(number),
        Ok(_) => return None,
        Err(_) => match text.parse::<SignedDuration>() {
            Ok(duration) => return Some(duration.try_into().unwrap_or_default()),
            Err(_) => parse_date(text)?,
        },
    };
    // The server's clock may differ from ours. Ours is more precise, so it is used if they agree.
    let local_time = Timestamp::now();
    let now = (get_text(headers, "date").and_then(parse_date))
        .filter(|date| !(0..2).contains(&(local_time.as_second() - date.as_second())))
        .unwrap_or(local_time);
    Some(time.duration_since(now).try_into().unwrap_or_default())
}

fn parse_date(text: &str) -> Option<Timestamp> {
    let parse_obsolete = |format: &&str| {
        let time = strtime::parse(format, text).ok()?.to_datetime().ok()?;
        TimeZone::UTC.to_timestamp(time).ok()
    };
    (rfc2822::DateTimeParser::new().parse_timestamp(text).ok())
        .or_else(|| OBSOLETE_DATE_FORMATS.iter().find_map(parse_obsolete))
        .or_else(|| text.parse().ok())
}

fn convert_unix_milliseconds(milliseconds: f64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds as i64).unwrap_or(Timestamp::MAX)
}

fn convert_seconds(seconds: f64) -> Option<Duration> {
    (!seconds.is_nan()).then(|| Duration::from_secs_f64(seconds.clamp(0.0, MIN_UNIX_SECONDS)))
}

fn get_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The headers of a response from a server whose clock is at Unix time 1,699,260,577.
    fn create_headers(lines: &str) -> HeaderMap {
        let lines = lines.lines().chain(["date: Mon, 06 Nov 2023 08:49:37 GMT"]);
        let fields = lines.map(|line| line.split_once(": ").unwrap());
        (fields.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))).collect()
    }

    #[test]
    fn parses_every_form_of_retry_delay_by_server_clock() {
        for lines in [
            "retry-after: 30",
            "retry-after: 30.0",
            "retry-after: Mon, 06 Nov 2023 08:50:07 GMT",
            "retry-after: Monday, 06-Nov-23 08:50:07 GMT",
            "retry-after: Mon Nov  6 08:50:07 2023",
            "retry-after: 2023-11-06T08:50:07Z",
            "retry-after: 1699260607",
            "retry-after: 2\nretry-after: 30",
            "retry-after: 31\nretry-after-ms: 30000",
            "x-ratelimit-remaining: 0\nx-ratelimit-reset: 30",
        ] {
            let delay = parse_retry_delay(&create_headers(lines));
            assert_eq!(delay, Some(Duration::from_secs(30)), "{lines}");
        }
    }

    #[test]
    fn tolerates_invalid_retry_delays() {
        let parse = |text| parse_retry_delay(&create_headers(&format!("retry-after: {text}")));
        assert_eq!([parse("soon"), parse("NaN"), parse("inf")], [None; 3]);
        assert_eq!(parse("-5"), Some(Duration::ZERO));
        assert_eq!(parse("Sun, 05 Nov 2023 08:00:00 GMT"), Some(Duration::ZERO));
        assert!(parse("1e300") > Some(Duration::from_hours(24)));
    }

    #[test]
    fn parses_every_form_of_allowance() {
        let expected = Allowance {
            remaining_count: 7,
            reset_after: Duration::from_secs(90),
        };
        for lines in [
            "ratelimit: limit=100, remaining=7, reset=90",
            "ratelimit: \"day\";r=900;t=5000, \"burst\"; r=7; t=90",
            "ratelimit-remaining: 7\nratelimit-reset: 90",
            "x-ratelimit-remaining: 7\nx-ratelimit-reset: 1699260667",
            "x-rate-limit-remaining: 7\nx-rate-limit-reset: 1699260667000",
            "x-ratelimit-remaining: 7\nx-ratelimit-reset: 1\nx-ratelimit-reset-after: 90",
            "x-ratelimit-remaining-requests: 7\nx-ratelimit-reset-requests: 1m30s\n\
             x-ratelimit-remaining-tokens: 2\nx-ratelimit-reset-tokens: 5s",
            "anthropic-ratelimit-requests-remaining: 7\n\
             anthropic-ratelimit-requests-reset: 2023-11-06T08:51:07Z",
        ] {
            let allowance = parse_allowance(&create_headers(lines));
            assert_eq!(allowance, Some(expected), "{lines}");
        }
        let unlimited = create_headers("x-ratelimit-remaining: -1\nx-ratelimit-reset: 60");
        assert_eq!(parse_allowance(&unlimited), None);
    }
}
