//! Turns the signals that mean "stop" into one cancellation.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// A scheduler's SIGTERM and a dropped login deserve the same tidy stop as Ctrl-C.
pub fn cancel_on_signal() -> CancellationToken {
    let cancel = CancellationToken::new();
    let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
    if !ignores_hangups() {
        kinds.push(SignalKind::hangup());
    }
    for kind in kinds {
        let Ok(mut signal) = signal(kind) else {
            continue;
        };
        let cancel = cancel.clone();
        tokio::spawn(async move {
            if signal.recv().await.is_some() {
                cancel.cancel();
            }
        });
    }
    cancel
}

/// Whether `nohup` has asked that hang-ups be ignored.
#[allow(unsafe_code)]
fn ignores_hangups() -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only reads the present
    // one.
    unsafe {
        let mut present: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut present) == 0
            && present.sa_sigaction == libc::SIG_IGN
    }
}
