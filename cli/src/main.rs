//! `kubectl refit`. It decides nothing: it reads the cluster, asks the planner, and shows the answer.

mod audit;
mod cluster;
mod completion;
mod control;
mod draft;
mod history;
mod import;
mod init;
mod inventory;
mod lint;
mod manifest;
mod nodes;
mod options;
mod output;
mod pin;
mod plan;
mod status;
mod stop;
mod text;
mod upstream;
mod warnings;
mod why;

use std::{io, process::ExitCode};

use anyhow::Result;
use clap::Parser;
use refit_api::Control;

use crate::{
    cluster::Cluster,
    control::Rollback,
    options::{Command, Options},
};

#[tokio::main]
async fn main() -> ExitCode {
    let result = match completion::words_from_kubectl() {
        Some(words) => completion::answer_kubectl(&words).await,
        None => run(Options::parse()).await,
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has closed the pipe. Exit quietly, with the code that a shell gives SIGPIPE.
        Err(error) if is_broken_pipe(&error) => ExitCode::from(141),
        Err(error) => {
            output::error(&error);
            ExitCode::FAILURE
        }
    }
}

async fn run(Options { command, access, output }: Options) -> Result<()> {
    let cluster = async || {
        let cluster = Cluster::connect(&access).await?;
        cluster.missing_leader().await.inspect(|warning| output::note(warning));
        anyhow::Ok(cluster)
    };
    let send =
        async |control, target| control::send(&cluster().await?, control, &target, None).await;
    match command {
        Command::Status(options) => status::run(&cluster().await?, &options, output).await,
        Command::Plan(files) => output.show(&plan::run(&cluster().await?, &files.read()?).await?),
        Command::Why { name, node } => {
            output.show(&why::run(&cluster().await?, &name, &node).await?)
        }
        Command::Nodes(options) => output.show(&nodes::run(&cluster().await?, &options).await?),
        Command::History { name } => output.show(&history::run(&cluster().await?, &name).await?),
        Command::Audit(options) => output.show(&audit::run(&cluster().await?, &options).await?),
        Command::Inventory(options) => inventory::run(&cluster().await?, &options, output).await,
        Command::Promote(target) => output.show(&send(Control::Promote, target).await?),
        Command::Abort(target) => output.show(&send(Control::Abort, target).await?),
        Command::Rollback(Rollback { target, to }) => {
            let cluster = cluster().await?;
            output.show(&control::send(&cluster, Control::Rollback, &target, to.as_deref()).await?)
        }
        Command::Retry(target) => output.show(&send(Control::Retry, target).await?),
        Command::Pause { name } => output.show(&control::pause(&cluster().await?, &name).await?),
        Command::Resume { name } => output.show(&control::resume(&cluster().await?, &name).await?),
        Command::Stop(options) => output.show(&stop::run(&cluster().await?, &options).await?),
        Command::Init(options) => output.show(&init::run(&options).await?),
        Command::Pin(files) => output.show(&pin::run(&files).await?),
        Command::Import(files) => output.show(&import::run(&files.read()?)?),
        Command::Lint(files) => output.show(&lint::run(&files.read()?)?),
        Command::Completion { shell } => completion::script(shell),
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
}
