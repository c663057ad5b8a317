//! Runs programs: to completion, or in the background with a log and a record of their id.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use parking_lot::RwLock;
pub use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::paths::text;
use crate::process_id::Id;

/// All of a test cluster's traffic is local, whatever proxy the developer has.
const PROXY_VARIABLES: [&str; 6] =
    ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"];

static SPAWNING: RwLock<()> = RwLock::new(());

/// Runs `work` while no thread starts a program. Until its `exec`, a child has a copy of each of our
/// descriptors, and so would keep a port taken that `work` has bound and given up.
pub(crate) fn between_spawns<T>(work: impl FnOnce() -> T) -> T {
    let _alone = SPAWNING.write();
    work()
}

fn spawn(command: &mut Command) -> io::Result<Child> {
    let _shared = SPAWNING.read();
    command.spawn()
}

/// A command line that can be stored and run more than once.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cmd {
    argv: Vec<String>,
    env: BTreeMap<String, String>,
    netns: Option<String>,
    stdin: Vec<u8>,
}

impl Cmd {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self::default().arg(program)
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.argv.push(text(arg.as_ref()));
        self
    }

    pub fn args(self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    /// Adds `--name=value`.
    pub fn flag(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.arg(format!("--{name}={}", value.as_ref().display()))
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.to_owned(), text(value.as_ref()));
        self
    }

    /// Lets the program use the developer's proxy, which is otherwise kept from it.
    pub fn with_proxy(self) -> Self {
        let set = PROXY_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        set.fold(self, |cmd, (name, value)| cmd.env(name, value))
    }

    /// Runs the program in a named network namespace.
    pub fn netns(mut self, name: Option<&str>) -> Self {
        self.netns = name.map(str::to_owned);
        self
    }

    /// Sets what [`Cmd::run`] gives the program to read.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = bytes.into();
        self
    }

    /// The same command in the standard library's terms.
    pub fn std(&self) -> Command {
        // Unlike `ip netns exec`, nsenter leaves the mount namespace and /sys alone.
        let enter =
            self.netns.iter().flat_map(|ns| ["nsenter".into(), format!("--net=/run/netns/{ns}")]);
        let argv: Vec<String> = enter.chain(self.argv.iter().cloned()).collect();
        let mut command = Command::new(&argv[0]);
        for name in PROXY_VARIABLES {
            command.env_remove(name);
        }
        command.args(&argv[1..]).envs(&self.env);
        command
    }

    /// Runs the program to its end and returns what it printed. If it fails, the error holds its
    /// output.
    pub fn run(&self) -> Result<String> {
        let mut input = tempfile::tempfile()?;
        input.write_all(&self.stdin)?;
        input.rewind()?;
        let output = spawn(self.std().stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped()))
            .and_then(Child::wait_with_output)
            .with_context(|| format!("cannot run `{self}`"))?;
        let stdout = String::from_utf8_lossy(&output.stdout);
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "`{self}` ended with {}:\n{stderr}{stdout}",
            output.status
        );
        Ok(stdout.into_owned())
    }

    /// Starts the program as the leader of a new process group, appending its output to `log`.
    /// A [`ProcessRecord`] of it is written beside the log.
    pub fn spawn(&self, log: &Path) -> Result<Process> {
        fs::create_dir_all(log.parent().context("a log needs a folder")?)?;
        let output = File::options().create(true).append(true).open(log)?;
        let mut command = self.std();
        command.process_group(0).stdin(Stdio::null()).stderr(output.try_clone()?).stdout(output);
        let child = spawn(&mut command).with_context(|| format!("cannot start `{self}`"))?;
        let record =
            ProcessRecord { id: Id::of(child.id()), cmd: self.clone(), log: log.to_owned() };
        let process = Process { child, record, detached: false };
        fs::write(
            log.with_extension(ProcessRecord::EXTENSION),
            serde_json::to_vec(&process.record)?,
        )?;
        Ok(process)
    }
}

impl fmt::Display for Cmd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.argv.join(" "))
    }
}

/// A background process. Dropping it kills it and its descendants.
#[derive(Debug)]
pub struct Process {
    child: Child,
    record: ProcessRecord,
    detached: bool,
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> &Path {
        &self.record.log
    }

    pub fn is_running(&self) -> bool {
        self.record.id.is_running()
    }

    /// Signals the process alone.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.record.id.signal(signal)
    }

    /// Kills the process and its descendants, as a container runtime would.
    pub fn kill(&mut self) {
        self.record.id.kill();
        let _ = self.child.wait();
    }

    /// Asks the process to end, and waits until it has.
    pub fn stop(&mut self) -> Result<()> {
        self.signal(Signal::TERM)?;
        ensure!(self.record.id.ends(), "`{}` ignored SIGTERM:\n{}", self.record.cmd, self.tail(20));
        self.child.wait()?;
        Ok(())
    }

    /// Starts the same command again, first killing the process if it still runs.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        *self = self.record.spawn()?;
        Ok(())
    }

    /// The last lines of the log, under a heading.
    pub fn tail(&self, lines: usize) -> String {
        tail(self.log(), lines)
    }

    /// Lets the process outlive this program. Its [`ProcessRecord`] is the way back to it.
    pub fn detach(&mut self) {
        self.detached = true;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.detached {
            self.kill();
        }
    }
}

/// The last lines of a log, under a heading.
pub fn tail(log: &Path, lines: usize) -> String {
    let bytes = fs::read(log).unwrap_or_default();
    let content = String::from_utf8_lossy(&bytes);
    let all: Vec<&str> = content.lines().collect();
    format!("--- {}\n{}\n", log.display(), all[all.len().saturating_sub(lines)..].join("\n"))
}

/// What another program needs to end a background process, or to start it again.
#[derive(Debug, Serialize, Deserialize)]
pub struct ProcessRecord {
    id: Id,
    cmd: Cmd,
    log: PathBuf,
}

impl ProcessRecord {
    const EXTENSION: &str = "process";

    /// The record of the process that last wrote to `log`.
    pub fn of(log: &Path) -> Result<Self> {
        let path = log.with_extension(Self::EXTENSION);
        let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(serde_json::from_slice(&bytes)?)
    }

    /// The records of all processes that log to a folder.
    pub fn all(logs: &Path) -> Vec<Self> {
        let paths = fs::read_dir(logs).into_iter().flatten().flatten().map(|entry| entry.path());
        paths
            .filter(|path| path.extension().is_some_and(|extension| extension == Self::EXTENSION))
            .filter_map(|path| Self::of(&path).ok())
            .collect()
    }

    pub fn is_running(&self) -> bool {
        self.id.is_running()
    }

    /// Kills the process and its descendants, if it still runs.
    pub fn kill(&self) {
        self.id.kill();
    }

    /// Starts the recorded command again.
    pub fn spawn(&self) -> Result<Process> {
        self.cmd.spawn(&self.log)
    }
}

/// Runs a command if this program ends without dropping the watchdog, even by SIGKILL.
#[derive(Debug)]
pub struct Watchdog(Child);

impl Watchdog {
    pub fn arm(cleanup: &Cmd) -> Result<Self> {
        // The kernel closes the pipe when this program ends, however it ends.
        let wait = Cmd::new("sh").args(["-c", r#"read -r _; exec "$@""#, "watchdog"]);
        let mut command = wait.args(&cleanup.argv).std();
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self(spawn(&mut command)?))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
