//! A command that is running.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus, time::Duration};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{BufReader, Lines},
    net::UnixStream,
    process::Child,
    task::JoinHandle,
    time::timeout,
};

use super::{output::Tail, shim::Report};

pub(crate) const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// How long a command has to stop, before it is killed.
const GRACE: Duration = Duration::from_secs(5);
/// Bounds the wait for output whose pipe was handed to some unrelated process.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

/// A running command. Dropping it kills the command and all that it started, as the sidecar's
/// own death does.
pub(crate) struct Process {
    /// Leads the process group. Until it is reaped, the group's id cannot be reused.
    pub(super) shim: Child,
    pub(super) reports: Lines<BufReader<UnixStream>>,
    pub(crate) tail: Tail,
    pub(super) reader: JoinHandle<()>,
}

impl Process {
    /// Waits for the command to end. Cancel-safe.
    pub(crate) async fn ended(&mut self) -> ExitStatus {
        match self.report().await {
            Some(Report::Ended(status)) => ExitStatus::from_raw(status),
            _ => {
                // The shim itself was killed, and could not clear up.
                self.signal(Signal::KILL);
                ExitStatus::from_raw(Signal::KILL.as_raw())
            }
        }
    }

    /// Waits for its end. The error says how it ended.
    pub(crate) async fn succeeded(mut self) -> Result<(), String> {
        let status = self.ended().await;
        if status.success() { Ok(()) } else { Err(self.how_it_ended(status).await) }
    }

    /// Says how an ended command ended, with the last of its output.
    pub(crate) async fn how_it_ended(mut self, status: ExitStatus) -> String {
        let _ = timeout(LAST_OUTPUT, &mut self.reader).await;
        self.tail.after(&match status.code() {
            Some(code) => format!("exited with status {code}"),
            None => format!("was killed by {status}"),
        })
    }

    /// Sends SIGTERM, and kills the command if it has not ended within `GRACE`.
    pub(crate) async fn stop(mut self) {
        self.signal(Signal::TERM);
        let _ = timeout(GRACE, self.ended()).await;
        drop(self.reports);
        // A process that is stuck in the kernel must not hold up the whole sidecar.
        let _ = timeout(GRACE, self.shim.wait()).await;
    }

    pub(super) async fn report(&mut self) -> Option<Report> {
        serde_json::from_str(&self.reports.next_line().await.ok()??).ok()
    }

    fn signal(&self, signal: Signal) {
        if let Some(group) = self.shim.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            // It fails only if nothing is left to signal.
            let _ = kill_process_group(group, signal);
        }
    }
}
