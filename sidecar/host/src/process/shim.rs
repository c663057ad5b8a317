//! The shim: a copy of the sidecar that stands between it and one command.
//!
//! It enters the host's namespaces, which only a process with one thread can do. And it sees to it
//! that nothing the command starts outlives the command or the sidecar: orphans become its
//! children, and it kills them all when the command ends or its socket to the sidecar closes.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    os::{
        fd::AsFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use rustix::{
    process::{self, Pid, Signal, WaitOptions, WaitStatus},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};
use serde::{Deserialize, Serialize};
use tokio::{
    io::AsyncReadExt,
    signal::unix::{SignalKind, signal},
};

use crate::{
    account::Accounts,
    root::{Root, is_same_file},
};

/// The `argv[0]` that makes a process the shim.
pub(crate) const NAME: &str = "refit-shim";

/// The one line of JSON that the sidecar sends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) program: String,
    pub(super) arguments: Vec<String>,
    pub(super) env: Vec<(String, String)>,
    /// `USER` or `USER:GROUP`. A sidecar that is not root runs everything as itself.
    pub(super) user: Option<String>,
    /// Where the sidecar sees the root that the command works in.
    pub(super) root: PathBuf,
    pub(super) on_host: bool,
}

/// The lines of JSON that the shim answers with.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Report {
    Started,
    /// The cause, and the system's number for it if it has one.
    NotStarted(String, Option<i32>),
    /// With the raw wait status. Every descendant is gone too.
    Ended(i32),
}

pub(crate) fn run() -> io::Result<()> {
    rustix::thread::set_name(c"refit-shim")?;
    let sidecar = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut line = String::new();
    BufReader::new(&sidecar).read_line(&mut line)?;
    let order = serde_json::from_str(&line)?;
    process::set_child_subreaper(Some(process::getpid()))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let outcome = runtime.block_on(supervise(&order, &sidecar));
    kill_descendants();
    match outcome {
        Ok(Some(status)) => send(&sidecar, &Report::Ended(status.as_raw())),
        Ok(None) => Ok(()),
        Err(error) => send(&sidecar, &Report::NotStarted(error.to_string(), error.raw_os_error())),
    }
}

/// Runs the command until it ends. `None` if the sidecar lets go of it first.
async fn supervise(order: &Order, sidecar: &UnixStream) -> io::Result<Option<WaitStatus>> {
    // Signals to the process group are meant for the command. The shim must outlast it.
    let _ignored =
        [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2]
            .map(|kind| signal(SignalKind::from_raw(kind.as_raw())));
    let mut exits = signal(SignalKind::child())?;
    sidecar.set_nonblocking(true)?;
    let mut lifeline = tokio::net::UnixStream::from_std(sidecar.try_clone()?)?;
    if order.on_host {
        enter_host(&order.root)?
    } else {
        process::chdir(&order.root)?
    }
    let mut command = Command::new(&order.program);
    if let Some(user) = &order.user
        && let Some(accounts) = Accounts::read(&Root::open(Path::new("/"), "")?)
    {
        let account = accounts.find(user).map_err(io::Error::other)?;
        command.uid(account.user).gid(account.group);
    }
    let command = command
        .args(&order.arguments)
        .env_clear()
        .envs(order.env.iter().cloned())
        .stdin(Stdio::null())
        .spawn()
        .map(|child| Pid::from_child(&child))?;
    send(sidecar, &Report::Started)?;
    loop {
        tokio::select! {
            _ = lifeline.read_u8() => return Ok(None),
            _ = exits.recv() => {}
        }
        while let Some((pid, status)) = process::wait(WaitOptions::NOHANG)? {
            if pid == command {
                return Ok(Some(status));
            }
        }
    }
}

fn send(mut sidecar: &UnixStream, report: &Report) -> io::Result<()> {
    sidecar.write_all((serde_json::to_string(report)? + "\n").as_bytes())
}

fn enter_host(mounted_at: &Path) -> io::Result<()> {
    let enter = || {
        let root = File::open("/proc/1/root")?;
        if !is_same_file(&rustix::fs::fstat(&root)?, &rustix::fs::stat(mounted_at)?) {
            return Err(io::Error::other(format!("its root is not {}", mounted_at.display())));
        }
        for (name, kind) in [
            ("ipc", LinkNameSpaceType::InterProcessCommunication),
            ("uts", LinkNameSpaceType::HostNameAndNISDomainName),
            // Last, because it changes what /proc is.
            ("mnt", LinkNameSpaceType::Mount),
        ] {
            let namespace = File::open(format!("/proc/1/ns/{name}"))?;
            move_into_link_name_space(namespace.as_fd(), Some(kind))?;
        }
        process::fchdir(root)?;
        Ok(process::chroot(".")?)
    };
    enter().map_err(|error: io::Error| {
        io::Error::other(format!(
            "cannot enter the namespaces of PID 1: {error}; the sidecar must be privileged, with hostPID"
        ))
    })
}

/// Kills only its own unreaped children, whose ids cannot have passed to another process.
/// Theirs then become its own, until none is left.
fn kill_descendants() {
    while let Ok(reaped) = process::wait(WaitOptions::NOHANG) {
        if reaped.is_some() {
            continue;
        }
        let killed = children().filter(|pid| process::kill_process(*pid, Signal::KILL).is_ok());
        if killed.count() == 0 || process::wait(WaitOptions::empty()).is_err() {
            return;
        }
    }
}

fn children() -> impl Iterator<Item = Pid> {
    let me = std::process::id().to_string();
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // `pid (name) state parent ...`, where the name can hold any bytes.
        let after_name = stat.rsplit(|byte| *byte == b')').next()?;
        (str::from_utf8(after_name).ok()?.split_whitespace().nth(1)? == me).then_some(pid)
    })
}
