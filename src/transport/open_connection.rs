//! A connection that outlives its request, and buffers what the server pushes to it.

use serde_json::Value;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::canary::reassembly::reassemble_texts;
use crate::canary::{MarkerScanner, ScanResult};
use crate::history::{ResponsePart, TransportError};

/// What one connection has received.
#[derive(Default)]
pub(super) struct ReceivedMessages {
    /// The payload of every frame, each followed by a line feed.
    pub bytes: Vec<u8>,
    /// Each application message as JSON, or else as a string.
    pub events: Vec<Value>,
    /// Why later messages were not read.
    pub fault: Option<TransportError>,
}

impl ReceivedMessages {
    /// Scans the frames, and the texts that their deltas form.
    pub fn scan_messages(&self, scanner: &MarkerScanner) -> Vec<(ScanResult, ResponsePart)> {
        let mut results = vec![(scanner.scan_bytes(&self.bytes), ResponsePart::Body)];
        let texts = reassemble_texts(&self.events);
        results.extend((texts.iter()).map(|text| (scanner.scan_bytes(text), ResponsePart::Stream)));
        results
    }
}

/// Dropping it closes the connection.
pub struct OpenConnection {
    stop_sender: oneshot::Sender<()>,
    task: JoinHandle<ReceivedMessages>,
}

impl OpenConnection {
    /// `listen` must close the connection and return once its receiver completes.
    pub(super) fn spawn<F>(listen: impl FnOnce(oneshot::Receiver<()>) -> F) -> Self
    where
        F: Future<Output = ReceivedMessages> + Send + 'static,
    {
        let (stop_sender, stop_receiver) = oneshot::channel();
        Self {
            stop_sender,
            task: tokio::spawn(listen(stop_receiver)),
        }
    }

    pub(super) async fn close(self) -> ReceivedMessages {
        drop(self.stop_sender);
        self.task.await.unwrap_or_else(|_| ReceivedMessages {
            fault: Some(TransportError::Truncated),
            ..ReceivedMessages::default()
        })
    }
}
