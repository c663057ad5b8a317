//! What the kernel says that a process uses.

use std::fs;

use anyhow::{Context, Result};

/// USER_HZ, the unit of times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

/// The time that a process has spent on a CPU, in user and in kernel mode.
pub(super) fn cpu_seconds(pid: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    // Fields 14 and 15 of proc_pid_stat(5). The name, in field 2, may hold spaces.
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    let ticks: Result<f64, _> = fields.skip(11).take(2).map(str::parse::<f64>).sum();
    Ok(ticks? / TICKS_PER_SECOND)
}

/// A size in a process's status, such as `VmRSS`.
pub(super) fn mebibytes(pid: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let size = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
    Ok(size.with_context(|| format!("process {pid} has no {field}"))?.parse::<f64>()? / 1024.0)
}
