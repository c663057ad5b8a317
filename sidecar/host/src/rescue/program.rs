//! What the copy does when systemd runs it: it undoes each change that no sidecar has committed.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use refit_api::{PluginName, Reason};

use super::timer::{AT_BOOT, NAME, disarm};
use crate::{
    Config, Executor, Failure, OpenError,
    activation::Activation,
    site::Site,
    state::State,
    systemd::unit::{self, RESCUE_TIMER},
};

const POLL: Duration = Duration::from_secs(1);

/// The copy's `main`, on the host. It waits until nothing is pending, or no sidecar is there.
pub(crate) fn run(mut arguments: Vec<String>) -> io::Result<()> {
    let is_at_boot = arguments.pop_if(|last| last == AT_BOOT).is_some();
    let Ok([state_dir, node_name, node_ip]) = <[String; 3]>::try_from(arguments) else {
        return Err(io::Error::other("expected a state folder, a node's name and its address"));
    };
    let config = Config {
        state_dir: PathBuf::from(state_dir),
        executor: Executor::Host { root: "/".into() },
        node_name,
        node_ip: node_ip.parse().map_err(io::Error::other)?,
        guardrails: Default::default(),
        downloads: Default::default(),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let shim = PathBuf::from("/proc/self/exe");
    if is_at_boot {
        return runtime.block_on(for_each_change(config, shim, undo_at_boot)).map(drop);
    }
    while std::path::Path::new(unit::FOLDER).join(RESCUE_TIMER).exists() {
        if runtime.block_on(attempt(config.clone(), shim.clone()))? {
            break;
        }
        std::thread::sleep(POLL);
    }
    Ok(())
}

/// Undoes every pending change. `false` if a sidecar lives, and so nothing was looked at.
pub(crate) async fn attempt(config: Config, shim: PathBuf) -> io::Result<bool> {
    for_each_change(config, shim, undo).await
}

async fn for_each_change(
    config: Config,
    shim: PathBuf,
    end: impl AsyncFn(&PluginName, Activation) -> io::Result<()>,
) -> io::Result<bool> {
    let _gate = State::gate(&config.state_dir).map_err(io::Error::other)?;
    let site = match Site::open(config, shim) {
        Err(OpenError::Locked(_)) => return Ok(false),
        site => Arc::new(site.map_err(io::Error::other)?),
    };
    let mut result = Ok(true);
    for plugin in site.state.plugins()? {
        // One plugin that is stuck must not keep the node from the undoing of another.
        let ended = match Activation::pending(&site, &plugin).await {
            Ok(Some(change)) => end(&plugin, change).await,
            other => other.map(drop),
        };
        if let Err(error) = ended {
            result = Err(io::Error::other(format!("{plugin}: {error}")));
        }
    }
    disarm(&site).await;
    result
}

async fn undo_at_boot(plugin: &PluginName, change: Activation) -> io::Result<()> {
    if !change.is_cut_off_by_boot()? {
        return Ok(());
    }
    eprintln!("{NAME}: undoing the change to {plugin}, in which the node went down");
    let message = "the node went down in the change, and undid it at its next boot";
    change.save_outcome(Err(Failure::new(Reason::Unhealthy, message)));
    change.undo_at_boot().await
}

async fn undo(plugin: &PluginName, change: Activation) -> io::Result<()> {
    eprintln!("{NAME}: undoing the change to {plugin}, which no sidecar has confirmed");
    let message = "the sidecar died in the change and stayed away, so the node undid it itself";
    change.save_outcome(Err(Failure::new(Reason::Unhealthy, message)));
    change.undo().await?;
    change.settle_undo().await
}
