//! Runs the engine, which is not `Send`, on a thread and a runtime of its own.

use std::io;

use tokio::runtime::Builder;
use tokio::sync::oneshot;

/// The usual size of a main thread's stack. The engine's futures are deeply nested.
const STACK_SIZE: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum TimeMode {
    Real,
    /// Every timer fires as soon as nothing else can make progress.
    Paused,
}

/// Awaits `task` on a new thread. If this future is dropped, `task` still runs to its end.
pub async fn run_on_engine_thread<T: Send + 'static>(
    time_mode: TimeMode,
    task: impl AsyncFnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = oneshot::channel();
    let run_task = move || {
        let runtime = Builder::new_current_thread()
            .enable_all()
            .start_paused(time_mode == TimeMode::Paused)
            .build();
        let result = runtime.map(|runtime| {
            let value = runtime.block_on(Box::pin(task()));
            // A blocking task, such as a DNS lookup that has timed out, must not delay the result.
            runtime.shutdown_background();
            value
        });
        sender.send(result).ok();
    };
    let thread = (std::thread::Builder::new().name("scopeleak-engine".into()))
        .stack_size(STACK_SIZE)
        .spawn(run_task)?;
    match receiver.await {
        Ok(result) => result,
        Err(_) => {
            let panic = thread.join().expect_err("only a panic drops the sender");
            std::panic::resume_unwind(panic)
        }
    }
}
