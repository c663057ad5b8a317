//! Names a process so that no other is signalled in its place, and ends it with its descendants.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

/// How long a process may take to end after it was told to.
const EXIT_TIMEOUT: Duration = Duration::from_secs(30);

/// A process id, which the kernel reuses, with the start time that makes it unique.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Id {
    pid: u32,
    started: Option<u64>,
}

impl Id {
    pub(crate) fn of(pid: u32) -> Self {
        Self { pid, started: Stat::of(pid).map(|stat| stat.started) }
    }

    pub(crate) fn is_running(self) -> bool {
        Stat::of(self.pid).is_some_and(|stat| Some(stat.started) == self.started)
    }

    pub(crate) fn signal(self, signal: Signal) -> Result<()> {
        ensure!(self.is_running(), "process {} has ended", self.pid);
        let pid = Pid::from_raw(self.pid.try_into()?).context("0 is no process id")?;
        Ok(kill_process(pid, signal)?)
    }

    /// Kills the process and its descendants, whatever their process groups, and waits for them.
    pub(crate) fn kill(self) {
        // Stop it first, so that it cannot start new children or react to their deaths.
        if self.signal(Signal::STOP).is_ok() {
            let children = self.children();
            let _ = self.signal(Signal::KILL);
            children.into_iter().for_each(Self::kill);
            self.ends();
        }
    }

    /// Waits for the process to end, and says whether it did.
    pub(crate) fn ends(self) -> bool {
        let deadline = Instant::now() + EXIT_TIMEOUT;
        while self.is_running() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
        !self.is_running()
    }

    fn children(self) -> Vec<Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .filter_map(|pid| {
                let stat = Stat::of(pid).filter(|stat| stat.parent == self.pid)?;
                Some(Self { pid, started: Some(stat.started) })
            })
            .collect()
    }
}

/// What `/proc` says of a process that has not ended.
struct Stat {
    parent: u32,
    started: u64,
}

impl Stat {
    fn of(pid: u32) -> Option<Self> {
        let line = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // proc_pid_stat(5) counts from 1, and the name in field 2 may hold spaces and parentheses.
        let fields: Vec<&str> = line.rsplit_once(") ")?.1.split(' ').collect();
        let field = |number: usize| fields.get(number - 3).copied();
        // The first thread turns zombie while the others may still hold the process's ports.
        if field(3)? == "Z" && field(20)? == "1" {
            return None;
        }
        Some(Self { parent: field(4)?.parse().ok()?, started: field(22)?.parse().ok()? })
    }
}
