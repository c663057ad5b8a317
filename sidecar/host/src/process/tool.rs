//! Runs one of the host's own programs from a thread that may block, as plans and steps do.

use std::{io, time::Duration};

use refit_api::Reason;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{Command, PATH, Tail};
use crate::{Failure, fault, site::Site};

const OUTPUT_BYTES: usize = 32 << 20;
const TIMEOUT: Duration = Duration::from_mins(3);

#[derive(Clone, Copy)]
pub(crate) struct Tools<'a> {
    pub(crate) site: &'a Site,
    pub(crate) env: &'a [(&'a str, &'a str)],
    pub(crate) time_limit: Duration,
    pub(crate) cancel: Option<&'a CancellationToken>,
}

pub(crate) struct Output {
    pub(crate) text: String,
    /// How it failed. `None` if it succeeded.
    pub(crate) complaint: Option<String>,
}

impl Output {
    pub(crate) fn or_fail(self, reason: Reason) -> Result<String, Failure> {
        self.complaint.map_or(Ok(self.text), |complaint| Err(Failure::new(reason, complaint)))
    }
}

impl<'a> Tools<'a> {
    pub(crate) fn of(site: &'a Site) -> Self {
        Self { site, env: &[], time_limit: TIMEOUT, cancel: None }
    }

    pub(crate) fn has(self, program: &str) -> bool {
        let is_in = |folder| self.site.root.leads_to(&format!("{folder}/{program}")).is_some();
        PATH.split(':').any(is_in)
    }

    /// An error means that it could not be run.
    pub(crate) fn run(self, argv: &[impl AsRef<str>]) -> io::Result<Output> {
        fault::point()?;
        let argv = Vec::from_iter(argv.iter().map(AsRef::as_ref));
        let (bytes, ending) = (self.output(&argv))
            .map_err(|error| io::Error::other(format!("cannot run {}: {error}", argv[0])))?;
        // Package managers explain their failures on standard output.
        let complaint = ending.err().map(|cause| match cause.contains("its output ends") {
            true => format!("{} {cause}\n{}", argv[0], Tail::of(&bytes).text()),
            false => Tail::of(&bytes).after(&format!("{} {cause}", argv[0])),
        });
        Ok(Output { text: String::from_utf8_lossy(&bytes).into(), complaint })
    }

    fn output(self, argv: &[&str]) -> io::Result<(Vec<u8>, Result<(), String>)> {
        #[cfg(test)]
        if let Some(output) = stand_in(self.site, argv) {
            return Ok(output);
        }
        let (command, never) =
            (Command::system(self.site, argv).with_env(self.env), Default::default());
        let run = command.output(OUTPUT_BYTES, self.time_limit);
        let output =
            Handle::current().block_on(self.cancel.unwrap_or(&never).run_until_cancelled(run));
        output.unwrap_or_else(|| Err(io::Error::other("it was cancelled")))
    }
}

/// A test's host has shell scripts for programs, which work on its root.
#[cfg(test)]
fn stand_in(site: &Site, argv: &[&str]) -> Option<(Vec<u8>, Result<(), String>)> {
    let mut shell = std::process::Command::new("sh");
    shell.arg(format!("usr/bin/{}", argv[0])).args(&argv[1..]).current_dir(site.executor.root());
    let output = shell.output().ok()?;
    let complaint = String::from_utf8_lossy(&output.stderr).into();
    Some((output.stdout, output.status.success().then_some(()).ok_or(complaint)))
}
