//! The list prices of the calls that AWS bills individually.

/// When the prices were published.
pub const PRICE_DATE: &str = "September 2026";

/// The price of one call in US dollars. Whether a denied call is billed is unverified, so every
/// call counts. `operation` may have the suffix of `Action::get_aws_operation`.
pub fn get_call_price(operation: &str) -> Option<f64> {
    let price_per_thousand = match operation.split(':').next()? {
        "RetrieveMemoryRecords" => 0.50,
        "CreateEvent" | "IngestData" => 0.25,
        _ => return None,
    };
    Some(price_per_thousand / 1000.0)
}
