//! A command that is ready to run on this node, and the three ways to run it.

use std::{
    io::{self, ErrorKind, PipeWriter},
    os::fd::OwnedFd,
    path::PathBuf,
    time::Duration,
};

use refit_api::{EnvVar, Reason, Variables};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixStream, unix::pipe},
    time::timeout,
};

use super::{
    PATH, Process, Tail,
    refusal::Obstacle,
    shim::{self, Order, Report},
};
use crate::{Failure, redaction::Redactor, root::Root, site::Site};

#[derive(Clone, Debug)]
pub(crate) struct Command {
    shim: PathBuf,
    system_root: PathBuf,
    redactor: Redactor,
    order: Order,
}

impl Command {
    /// One of the host's own programs.
    pub(crate) fn system(site: &Site, argv: &[impl AsRef<str>]) -> Self {
        let mut argv = argv.iter().map(|word| word.as_ref().to_owned());
        let order = Order {
            program: argv.next().unwrap_or_default(),
            arguments: argv.collect(),
            env: vec![("PATH".into(), PATH.into())],
            user: None,
            root: site.executor.root().into(),
            on_host: !site.executor.is_confined(),
        };
        Self {
            shim: site.shim.clone(),
            system_root: site.executor.system_root().into(),
            redactor: site.redactor.clone(),
            order,
        }
    }

    /// One of a plugin's commands, with its variables expanded. `is_its_own` says whether a path is
    /// one of the plugin's files.
    pub(crate) fn of_plugin(
        site: &Site,
        variables: &Variables,
        (argv, env): (&[String], &[EnvVar]),
        is_its_own: impl Fn(&str) -> bool,
    ) -> Self {
        let argv: Vec<_> = argv.iter().map(|word| variables.expand(word)).collect();
        let mut command = Self::system(site, &argv);
        let order = &mut command.order;
        order.env.extend(env.iter().map(|var| (var.name.clone(), variables.expand(&var.value))));
        if site.executor.is_confined()
            && let Some(path) =
                places(site, &order.program).into_iter().find(|path| is_its_own(path))
        {
            order.program = format!("{}{path}", variables.root);
        }
        command
    }

    pub(super) fn with_env(mut self, env: &[(&str, &str)]) -> Self {
        self.order.env.extend(env.iter().map(|(name, value)| ((*name).into(), (*value).into())));
        self
    }

    pub(crate) fn run_as(mut self, user: Option<String>) -> Self {
        self.order.user = user;
        self
    }

    pub(crate) fn program(&self) -> &str {
        &self.order.program
    }

    /// Returns once the program runs. Its lines are logged under `log_as`, if that is given.
    pub(crate) async fn start(&self, log_as: Option<String>) -> Result<Process, Failure> {
        self.spawn(None, log_as).await.map_err(|error| {
            let message = format!("cannot run {}: {error}", self.program());
            match error.kind() {
                ErrorKind::PermissionDenied => self.obstacle().explain(message, true),
                _ => Failure::new(Reason::StartFailed, message),
            }
        })
    }

    /// Runs it to its end, and gives its standard output.
    pub(crate) async fn capture(
        &self,
        limit: usize,
        time_limit: Duration,
    ) -> Result<Vec<u8>, String> {
        let output = self.output(limit, time_limit).await;
        let (bytes, ending) = output.map_err(|error| format!("cannot run: {error}"))?;
        ending.map(|()| bytes)
    }

    /// Its standard output and how it ended, unless it could not be run.
    pub(super) async fn output(
        &self,
        limit: usize,
        time_limit: Duration,
    ) -> io::Result<(Vec<u8>, Result<(), String>)> {
        let mut bytes = Vec::new();
        let run = async {
            let (output, printed) = io::pipe()?;
            let process = self.spawn(Some(printed), None).await?;
            let output = pipe::Receiver::from_owned_fd(output.into())?;
            io::Result::Ok(match output.take(limit as u64 + 1).read_to_end(&mut bytes).await? {
                len if len > limit => Err(format!("printed more than {limit} bytes")),
                _ => process.succeeded().await,
            })
        };
        let ending = timeout(time_limit, run).await;
        Ok((bytes, ending.unwrap_or_else(|_| Ok(Err(format!("took over {time_limit:?}"))))?))
    }

    /// Works out why systemd could not execute the program, since systemd gives no cause.
    pub(crate) fn explain_refusal(&self) -> Failure {
        self.obstacle().explain(format!("cannot run {}", self.program()), false)
    }

    fn obstacle(&self) -> Obstacle {
        let system = Root::open(&self.system_root, "");
        system.map_or(Obstacle::Unknown, |it| Obstacle::find(&it, &candidates(self.program())))
    }

    /// Standard output joins standard error in the tail, unless it is given a pipe of its own.
    async fn spawn(
        &self,
        stdout: Option<PipeWriter>,
        log_as: Option<String>,
    ) -> io::Result<Process> {
        let (mut lifeline, theirs) = UnixStream::pair()?;
        let theirs = theirs.into_std()?;
        theirs.set_nonblocking(false)?;
        let (output, printed) = io::pipe()?;
        let shim = tokio::process::Command::new(&self.shim)
            .arg0(shim::NAME)
            .env_clear()
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(stdout.map_or_else(|| printed.try_clone(), Ok)?)
            .stderr(printed)
            .spawn()?;
        lifeline.write_all((serde_json::to_string(&self.order)? + "\n").as_bytes()).await?;
        let tail = Tail::default();
        let output = pipe::Receiver::from_owned_fd(output.into())?;
        let reader = tokio::spawn(tail.clone().follow(output, log_as, self.redactor.clone()));
        let mut process = Process { shim, reports: BufReader::new(lifeline).lines(), tail, reader };
        match process.report().await {
            Some(Report::Started) => Ok(process),
            Some(Report::NotStarted(_, Some(code))) => Err(io::Error::from_raw_os_error(code)),
            Some(Report::NotStarted(cause, None)) => Err(io::Error::other(cause)),
            _ => Err(io::Error::other(process.tail.after("its shim ended"))),
        }
    }
}

fn candidates(program: &str) -> Vec<String> {
    match program.rfind('/') {
        None => PATH.split(':').map(|folder| format!("{folder}/{program}")).collect(),
        Some(_) => vec![program.to_owned()],
    }
}

/// Where beneath a confining root `program` could be.
fn places(site: &Site, program: &str) -> Vec<String> {
    candidates(program).iter().filter_map(|it| site.root.resolve_parent(it).ok()).collect()
}
