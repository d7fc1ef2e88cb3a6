//! Sends the measured requests while background streams are decoding.

use std::time::Duration;

use tokio::time::sleep;

use crate::executor::load::{LoadClient, LoadError, LoadOutcome, PreparedLoad};
use crate::executor::requests::RequestSource;
use crate::results::Incident;

const POLL: Duration = Duration::from_millis(1);
const DEFAULT_DELAY: Duration = Duration::from_secs(1);

/// Starts the background streams, and sends the measured requests once all have been emitting for
/// the delay. The inner error is the reason that they were not sent.
pub async fn apply_with_background(
    source: &RequestSource,
    client: &LoadClient,
    background: PreparedLoad,
    measured: PreparedLoad,
) -> Result<Result<LoadOutcome, Incident>, LoadError> {
    let streams = u64::from(source.cell.background_streams());
    let delay = source
        .cell
        .bench
        .background
        .as_ref()
        .and_then(|background| background.delay);
    let delay = delay
        .map_or(DEFAULT_DELAY, |delay| delay.0)
        .div_f64(source.speed);
    let counts = background.counts();
    let send_when_due = async {
        while client.traffic.emitting() < streams
            && counts.ended() == 0
            && !client.cancel.is_cancelled()
        {
            sleep(POLL).await;
        }
        if counts.ended() > 0 {
            return Ok(Err(Incident::BackgroundIncomplete));
        }
        client.cancel.run_until_cancelled(sleep(delay)).await;
        if counts.ended() > 0 {
            return Ok(Err(Incident::BackgroundEnded));
        }
        Ok(Ok(measured.apply(None).await?))
    };
    let (decoded, sent) = tokio::join!(background.apply(None), send_when_due);
    decoded?;
    sent
}
