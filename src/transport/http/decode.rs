//! Decodes a body's content codings while it streams.

use std::pin::Pin;
use std::time::Duration;

use async_compression::tokio::bufread::{
    BrotliDecoder, DeflateDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder,
};
use async_compression::zstd::DParameter;
use futures_util::TryStreamExt;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use http_body_util::BodyExt;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, BufReader};
use tokio_util::io::StreamReader;

use crate::history::TransportError;
use crate::transport::body_reader::BodyReader;

pub(super) const ACCEPTED_ENCODINGS: &str = "gzip, br, zstd";
const TRAILING_DATA_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_ENCODING_LAYERS: usize = 2;
/// 8 MB, the largest window that HTTP allows.
const ZSTD_WINDOW_BITS: u32 = 23;

type BodySource = Pin<Box<dyn AsyncBufRead + Send>>;

pub(super) async fn read_body(
    headers: &HeaderMap,
    body: reqwest::Body,
    reader: &mut BodyReader<'_>,
    is_complete: Option<fn(&[u8]) -> bool>,
) -> Result<(), TransportError> {
    let mut source: BodySource = Box::pin(StreamReader::new(
        body.into_data_stream().map_err(std::io::Error::other),
    ));
    let listed = headers.get_all(CONTENT_ENCODING).iter();
    let listed = listed.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    let codings: Vec<_> = listed
        .map(|name| name.trim_ascii().to_ascii_lowercase())
        .collect();
    for (layer, coding) in codings.iter().rev().enumerate() {
        // An empty body, as that of a 304, is not encoded whatever its headers say.
        let Some(&first_byte) = source
            .fill_buf()
            .await
            .map_err(|_| TransportError::Truncated)?
            .first()
        else {
            return Ok(());
        };
        source = match &coding[..] {
            b"" | b"identity" => source,
            b"gzip" | b"x-gzip" if layer < MAX_ENCODING_LAYERS => {
                let mut decoder = GzipDecoder::new(source);
                decoder.multiple_members(true);
                buffer_decoder(decoder)
            }
            // Servers send both forms under this name. The low bits of a zlib header are 8.
            b"deflate" if layer < MAX_ENCODING_LAYERS && first_byte & 0x0f == 8 => {
                buffer_decoder(ZlibDecoder::new(source))
            }
            b"deflate" if layer < MAX_ENCODING_LAYERS => {
                buffer_decoder(DeflateDecoder::new(source))
            }
            b"br" if layer < MAX_ENCODING_LAYERS => buffer_decoder(BrotliDecoder::new(source)),
            b"zstd" if layer < MAX_ENCODING_LAYERS => {
                let mut decoder = ZstdDecoder::with_params(
                    source,
                    &[DParameter::window_log_max(ZSTD_WINDOW_BITS)],
                );
                decoder.multiple_members(true);
                buffer_decoder(decoder)
            }
            _ => {
                reader.record_failure(TransportError::Unreadable);
                break;
            }
        };
    }
    if reader
        .read_from(&mut source, is_complete.unwrap_or(|_| false))
        .await?
    {
        // The body usually ends right after the message, and then the connection can be reused.
        let rest =
            tokio::time::timeout(TRAILING_DATA_TIMEOUT, reader.read_from(source, |_| false)).await;
        rest.unwrap_or(Ok(false))?;
    }
    Ok(())
}

fn buffer_decoder(decoder: impl AsyncRead + Send + 'static) -> BodySource {
    Box::pin(BufReader::with_capacity(32 << 10, decoder))
}
