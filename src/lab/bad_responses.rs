//! Malformed, oversized and non-terminating responses.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use flate2::{Compress, Compression, Crc, FlushCompress};
use futures_util::{Stream, StreamExt, stream};
use http::StatusCode;
use tokio::time::sleep;

use super::faults::FaultFlag;
use super::request::ApiRequest;
use super::response::ApiResponse;
use super::state::SharedState;

const BODY_MEGABYTE_COUNT: usize = 1024;
static MEGABYTE_OF_SPACES: LazyLock<Bytes> = LazyLock::new(|| vec![b' '; 1 << 20].into());

/// Returns the response that replaces that of a list request, if an enabled fault applies.
pub async fn replace_list_response(
    shared: &SharedState,
    request: &ApiRequest,
    is_denied: bool,
) -> Option<Response> {
    let is_enabled = |fault| shared.faults.is_enabled(fault);
    let build_redirect = |location: &str| {
        ApiResponse::empty(StatusCode::TEMPORARY_REDIRECT).with_header("location", location)
    };
    let response = if is_enabled(FaultFlag::RedirectLoop) {
        build_redirect(&request.uri.to_string())
    } else if is_enabled(FaultFlag::RedirectElsewhere) {
        build_redirect(&format!("http://localhost:{}/_lab/elsewhere", shared.port))
    } else if is_enabled(FaultFlag::DeepJson) {
        ApiResponse::new("application/json", ["[", "]"].map(|b| b.repeat(10_000)))
    } else if is_enabled(FaultFlag::InvalidUtf8) {
        ApiResponse::new(
            "application/json",
            [&b"{\"items\":[\"\xff\xc0\xed\xa0\x80\"]}"[..]],
        )
    } else if !is_denied {
        return None;
    } else if is_enabled(FaultFlag::EnormousRetryAfter) {
        ApiResponse::empty(StatusCode::TOO_MANY_REQUESTS).with_header("retry-after", "31536000")
    } else if is_enabled(FaultFlag::CompressionBomb) {
        ApiResponse::new("application/json", build_gzip_bomb())
            .with_header("content-encoding", "gzip")
    } else if is_enabled(FaultFlag::HugeBody) {
        ApiResponse::new(
            "application/json",
            vec![MEGABYTE_OF_SPACES.clone(); BODY_MEGABYTE_COUNT],
        )
    } else if is_enabled(FaultFlag::Stalls) {
        std::future::pending().await
    } else if is_enabled(FaultFlag::Resets) {
        return Some(build_stream_response(
            "application/json",
            stream::iter([create_reset_error()]),
        ));
    } else if is_enabled(FaultFlag::EndlessStream) {
        let keep_alives = stream::repeat(()).then(|()| delay_chunk(Ok(": keep-alive\n\n")));
        return Some(build_stream_response("text/event-stream", keep_alives));
    } else {
        return None;
    };
    Some(response.into_response())
}

/// Builds a 200 response whose body is truncated by a connection reset.
pub fn build_truncated_response() -> Response {
    let chunks = stream::iter([Ok("{\"items\":[{\"text\":\""), create_reset_error()]);
    build_stream_response("application/json", chunks.then(delay_chunk))
}

type BodyChunk = io::Result<&'static str>;

/// An error in the body stream makes the server drop the connection.
fn create_reset_error() -> BodyChunk {
    Err(io::ErrorKind::ConnectionReset.into())
}

async fn delay_chunk(chunk: BodyChunk) -> BodyChunk {
    sleep(Duration::from_millis(10)).await;
    chunk
}

fn build_stream_response(
    content_type: &'static str,
    chunks: impl Stream<Item = BodyChunk> + Send + 'static,
) -> Response {
    ([("content-type", content_type)], Body::from_stream(chunks)).into_response()
}

/// Builds one valid gzip member. A fully flushed block is self-contained, so it is compressed once
/// and repeated.
fn build_gzip_bomb() -> Vec<Bytes> {
    static CHUNKS: LazyLock<Vec<Bytes>> = LazyLock::new(|| {
        let mut block = Vec::with_capacity(1 << 16);
        Compress::new(Compression::best(), false)
            .compress_vec(&MEGABYTE_OF_SPACES, &mut block, FlushCompress::Full)
            .expect("in-memory compression cannot fail");
        let (mut block_crc, mut total_crc) = (Crc::new(), Crc::new());
        block_crc.update(&MEGABYTE_OF_SPACES);
        (0..BODY_MEGABYTE_COUNT).for_each(|_| total_crc.combine(&block_crc));

        let header = vec![0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
        let last_block = vec![3, 0];
        let trailer = [total_crc.sum(), total_crc.amount()]
            .map(u32::to_le_bytes)
            .concat();
        let chunks = [
            header,
            block.repeat(BODY_MEGABYTE_COUNT),
            last_block,
            trailer,
        ];
        chunks.map(Bytes::from).into()
    });
    CHUNKS.clone()
}
