//! Runs a command for the inventory.

use std::time::Duration;

use tracing::warn;

use crate::process::Command;

/// A failing command's own words may hold a time or a process id, and so differ on each run. They
/// go to the log, and only the cause goes into the inventory.
pub(super) async fn capture(
    command: &Command,
    limit: usize,
    time_limit: Duration,
) -> Result<Vec<u8>, String> {
    command.capture(limit, time_limit).await.map_err(|failure| {
        warn!(program = command.program(), failure, "an inventory command failed");
        failure.split(';').next().unwrap_or_default().into()
    })
}
