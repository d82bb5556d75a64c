//! Reads a CloudWatch Logs group as a sink.

use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_sdk_cloudwatchlogs::error::ProvideErrorMetadata;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::limits::wait_for_quota;
use super::operations::classify_sdk_error;
use crate::auth::aws::parse_arn_region;
use crate::history::{ResponseClass, TransportError};
use crate::scenario::{Auth, RenderContext, Template};
use crate::transport::context::TransportContext;
use crate::transport::sink_scan::{SINK_TIMEOUT, SinkSearch};

/// Allows for a clock that differs from AWS's.
const CLOCK_SKEW: Duration = Duration::from_secs(60);
const REFUSAL_CODES: [&str; 3] = [
    "AccessDeniedException",
    "ResourceNotFoundException",
    "InvalidParameterException",
];

/// Scans every event since the run began. A filter pattern would miss an encoded marker.
pub(in crate::transport) async fn read_log_group(
    shared: &TransportContext,
    group: &Template,
    auth: Option<&Auth>,
    context: RenderContext<'_>,
    scan: &mut SinkSearch,
) -> Result<(), TransportError> {
    let group = group.render_text(context)?;
    let signer = shared
        .get_aws_signer(auth, context, parse_arn_region(&group))
        .await?;
    let settings = aws_sdk_cloudwatchlogs::config::Builder::from(&signer.profile.config)
        .credentials_provider(signer.credentials)
        .region(signer.region)
        .retry_config(RetryConfig::standard().with_max_attempts(6));
    let request = aws_sdk_cloudwatchlogs::Client::from_conf(settings.build())
        .filter_log_events()
        .start_time((shared.started_at - CLOCK_SKEW).as_millisecond())
        .end_time((jiff::Timestamp::now() + CLOCK_SKEW).as_millisecond());
    let request = match group.starts_with("arn:") {
        true => request.log_group_identifier(group.trim_end_matches(":*")),
        false => request.log_group_name(group),
    };
    let (deadline, mut next_token) = (Instant::now() + SINK_TIMEOUT, None);
    // One search spans all the events, because a long line is split across several.
    let mut search = shared.scanner.start_scan();
    let result = loop {
        wait_for_quota(shared, "FilterLogEvents", &Value::Null).await;
        let page = request.clone().set_next_token(next_token).send();
        let page = match timeout_at(deadline, page).await {
            Ok(Ok(page)) => page,
            Err(_) => break Err(TransportError::UnreadPages),
            Ok(Err(error)) => {
                scan.response.status = error.raw_response().map(|raw| raw.status().as_u16());
                match REFUSAL_CODES
                    .into_iter()
                    .find(|known| error.code() == Some(known))
                {
                    Some(name) => scan
                        .response
                        .set_outcome((ResponseClass::Refused, Some(name))),
                    None if error.code() == Some("ThrottlingException") => {
                        scan.response.record_failure(TransportError::Throttled)
                    }
                    None => scan.response.record_failure(classify_sdk_error(&error)),
                }
                break Ok(());
            }
        };
        for message in page.events().iter().filter_map(|event| event.message()) {
            scan.feed_bytes(&mut search, message.as_bytes());
            scan.feed_bytes(&mut search, b"\n");
        }
        // An empty page with a token is not the end.
        next_token = page.next_token;
        if next_token.is_none() {
            break Ok(());
        }
        scan.response.earlier_request_count += 1;
    };
    scan.finish_search(search);
    result
}
