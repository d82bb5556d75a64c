//! Searches a sink: files, a command's output, or a CloudWatch Logs group.

use std::sync::Arc;

use super::aws::read_log_group;
use super::context::TransportContext;
use super::render::create_template_context;
use super::sink_scan::SinkSearch;
use crate::history::{Observation, TransportError};
use crate::scenario::{Bindings, Fields, Sink, SinkSource};

/// The boolean is true if the sink contains any of `controls`.
pub(super) async fn search_sink(
    shared: &Arc<TransportContext>,
    me: &Fields,
    sink: &Sink,
    bindings: &Bindings,
    controls: &[String],
) -> Result<(Observation, bool), TransportError> {
    let context = create_template_context(me, bindings);
    let mut scan = SinkSearch::new(shared.clone(), controls)?;
    let result = match &sink.source {
        SinkSource::Files(globs) => {
            let escaped = globs.iter().map(|glob| {
                glob.render_escaped(context, |value| glob::Pattern::escape(value).into())
            });
            let patterns = escaped.collect::<Result<Vec<_>, _>>()?;
            let searched = tokio::task::spawn_blocking(move || {
                scan.search_files(&patterns);
                scan
            });
            scan = searched.await.map_err(|_| TransportError::Stopped)?;
            Ok(())
        }
        SinkSource::Command(argv) => scan.search_output(argv, context).await,
        SinkSource::CloudWatchLogs { group, auth } => {
            let read = read_log_group(shared, group, auth.as_deref(), context, &mut scan);
            Box::pin(read).await
        }
        // A receiver is not searched on demand: its inboxes scan each delivery.
        SinkSource::Receiver(_) => Err(TransportError::Unreadable),
    };
    let SinkSearch {
        mut response,
        has_control,
        ..
    } = scan;
    if let Err(fault) = result {
        response.record_failure(fault);
    }
    let observation = Observation {
        class: response.outcome,
        status: response.status,
        code: response.code,
        marker_matches: response.marker_matches,
        request_count: response.earlier_request_count + 1,
        byte_count: response.byte_count,
        ..Observation::default()
    };
    Ok((observation, has_control))
}
