//! The scanner's entry points.

use std::sync::{PoisonError, RwLock};

use super::context::ScanContext;
use super::registry::MarkerRegistry;
use super::result::ScanResult;
use super::stream::WindowedStream;
use super::window::{NestedStream, StreamOrigin};
use crate::canary::marker::Marker;

/// Recognises any complete marker by its checksum, and registered markers also when truncated or
/// corrupted.
#[derive(Debug, Default)]
pub struct MarkerScanner {
    registry: RwLock<MarkerRegistry>,
}

impl MarkerScanner {
    pub fn register_marker(&self, marker: Marker) {
        self.registry
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .add_marker(marker);
    }

    pub fn scan_bytes(&self, bytes: &[u8]) -> ScanResult {
        let mut context = ScanContext::new(&self.registry);
        WindowedStream::scan_all(StreamOrigin::root(), bytes, &mut context);
        context.into_result()
    }

    pub fn start_scan(&self) -> StreamingScan<'_> {
        StreamingScan {
            stream: WindowedStream::new(StreamOrigin::root()),
            context: ScanContext::new(&self.registry),
        }
    }
}

/// A scan of input that arrives in chunks, in bounded memory.
pub struct StreamingScan<'s> {
    stream: WindowedStream,
    context: ScanContext<'s>,
}

impl StreamingScan<'_> {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.stream.feed(bytes, &mut self.context);
    }

    pub fn finish(self) -> ScanResult {
        self.finish_with_decoded_bytes().0
    }

    /// Also returns the number of bytes that the scan decoded.
    pub(in crate::canary) fn finish_with_decoded_bytes(mut self) -> (ScanResult, u64) {
        self.stream.finish(&mut self.context);
        let decoded_bytes = self.context.decoded_bytes;
        (self.context.into_result(), decoded_bytes)
    }
}
