//! Signal handling, on a thread with its own I/O driver so that it works while the main thread blocks.

use std::io;
use std::sync::Arc;

use super::console;
use super::exit::Exit;
use crate::engine::Monitor;
use crate::history::Stop;

#[derive(Clone, Copy, PartialEq)]
enum SignalKind {
    /// SIGINT or SIGTERM.
    Terminate,
    /// SIGHUP. It never forces an exit, because a closing terminal sends it more than once.
    #[cfg_attr(not(unix), expect(dead_code))]
    Hangup,
}

/// The first signal stops the probing. A later SIGINT or SIGTERM exits immediately.
pub fn stop_run_on_signal(monitor: Arc<Monitor>) -> io::Result<()> {
    let mut is_stopping = false;
    spawn_listener(move |kind| {
        if !std::mem::replace(&mut is_stopping, true) {
            monitor.stop(Stop::Interrupted);
            // Standard error may be a full pipe, which must not block the listener.
            std::thread::spawn(|| {
                console::print_warning(
                    "interrupted: cleaning up. A second signal exits at once, and leaves that to `scopeleak cleanup`",
                );
            });
        } else if kind == SignalKind::Terminate {
            std::process::exit(Exit::Interrupted as i32);
        }
    })
}

/// SIGINT or SIGTERM exits immediately, and SIGHUP has no effect.
pub fn exit_on_signal() -> io::Result<()> {
    spawn_listener(|kind| {
        if kind == SignalKind::Terminate {
            std::process::exit(Exit::Interrupted as i32);
        }
    })
}

fn spawn_listener(mut handle_signal: impl FnMut(SignalKind) + Send + 'static) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let receiver = {
        let _context = runtime.enter();
        SignalReceiver::register()
    };
    let mut receiver = match receiver {
        Ok(receiver) => receiver,
        Err(error) => {
            // Dropping a runtime inside another one panics.
            runtime.shutdown_background();
            return Err(error);
        }
    };
    std::thread::spawn(move || {
        loop {
            handle_signal(runtime.block_on(receiver.receive_signal()));
        }
    });
    Ok(())
}

#[cfg(unix)]
struct SignalReceiver {
    interrupt: tokio::signal::unix::Signal,
    terminate: tokio::signal::unix::Signal,
    hangup: Option<tokio::signal::unix::Signal>,
}

#[cfg(unix)]
impl SignalReceiver {
    fn register() -> io::Result<Self> {
        use tokio::signal::unix::{self, signal};
        Ok(Self {
            interrupt: signal(unix::SignalKind::interrupt())?,
            terminate: signal(unix::SignalKind::terminate())?,
            hangup: (!is_hangup_ignored())
                .then(|| signal(unix::SignalKind::hangup()))
                .transpose()?,
        })
    }

    async fn receive_signal(&mut self) -> SignalKind {
        let hangup = async { self.hangup.as_mut()?.recv().await };
        tokio::select! {
            _ = self.interrupt.recv() => SignalKind::Terminate,
            _ = self.terminate.recv() => SignalKind::Terminate,
            Some(()) = hangup => SignalKind::Hangup,
        }
    }
}

/// Reads bit 0 of `SigIgn`. Without `/proc`, assumes `nohup` if no output goes to a terminal.
#[cfg(unix)]
fn is_hangup_ignored() -> bool {
    use std::io::IsTerminal;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    match mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok()) {
        Some(mask) => mask & 1 == 1,
        None => !io::stdout().is_terminal() && !io::stderr().is_terminal(),
    }
}

#[cfg(not(unix))]
struct SignalReceiver(tokio::signal::windows::CtrlC);

#[cfg(not(unix))]
impl SignalReceiver {
    fn register() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn receive_signal(&mut self) -> SignalKind {
        self.0.recv().await;
        SignalKind::Terminate
    }
}
