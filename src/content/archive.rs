//! Unpacks a response body that is an archive or a compressed file, such as an export.

use std::borrow::Cow;

use crate::canary::MarkerScanner;
use crate::canary::files::{FileScanObserver, FileScanResult, scan_reader};

/// Limits the memory for one body. If it has foreign records, some are within this limit.
const MAX_UNPACKED_BYTES: usize = 16 << 20;

#[derive(Default)]
struct MemberCollector {
    members: Vec<Vec<u8>>,
    current_member: Vec<u8>,
    byte_count: usize,
    has_error: bool,
}

impl FileScanObserver for MemberCollector {
    fn on_content(&mut self, bytes: &[u8]) {
        let length = bytes.len().min(MAX_UNPACKED_BYTES - self.byte_count);
        self.current_member.extend_from_slice(&bytes[..length]);
        self.byte_count += length;
    }

    fn on_result(&mut self, result: FileScanResult) {
        self.has_error |= result.error.is_some();
        if !self.current_member.is_empty() {
            self.members.push(std::mem::take(&mut self.current_member));
        }
    }
}

/// Returns `bodies` with each archive replaced by the contents of its members. One that cannot be
/// read in full is also kept as it is, so that it does not pass for an empty response.
pub fn unpack_archives<'a>(scanner: &MarkerScanner, bodies: &'a [Vec<u8>]) -> Cow<'a, [Vec<u8>]> {
    if bodies.iter().all(|body| str::from_utf8(body).is_ok()) {
        return Cow::Borrowed(bodies);
    }
    let mut collector = MemberCollector::default();
    for body in bodies {
        scan_reader(scanner, "", body.as_slice(), &mut collector);
        if std::mem::take(&mut collector.has_error) {
            collector.members.push(body.clone());
        }
    }
    Cow::Owned(collector.members)
}
