//! What the copy does when systemd runs it: it undoes each change that no sidecar has committed.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use refit_api::{PluginName, Reason};
use rustix::{
    fs::{StatVfsMountFlags, statvfs},
    mount::{MountFlags, mount_remount},
};

use super::{
    timer::{NAME, disarm, is_armed},
    units::{AT_BOOT_FLAG, EARLY_FLAG},
};
use crate::{
    Config, Executor, Failure, OpenError,
    activation::Activation,
    resource::BootStage,
    root::Root,
    site::Site,
    state::State,
    systemd::{Boot, Systemd},
};

const POLL: Duration = Duration::from_secs(1);

/// The copy's `main`, on the host. It waits until nothing is pending, or no sidecar is there.
pub(crate) fn run(mut arguments: Vec<String>) -> io::Result<()> {
    let flag = arguments.pop_if(|last| [AT_BOOT_FLAG, EARLY_FLAG].contains(&&**last));
    let stage = flag.map(|it| if it == EARLY_FLAG { BootStage::Early } else { BootStage::Mounted });
    // The change may be what has kept the root filesystem from becoming writable.
    if stage == Some(BootStage::Early) && statvfs("/")?.f_flag.contains(StatVfsMountFlags::RDONLY) {
        mount_remount("/", MountFlags::RELATIME, "")?;
    }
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
    if let Some(stage) = stage {
        let meet =
            async |_: &Arc<Site>, _: &PluginName, change: Activation| change.on_boot(stage).await;
        return runtime.block_on(for_each_change(config, shim, meet)).map(drop);
    }
    while is_armed(&Root::open("/".as_ref(), "")?)? {
        if runtime.block_on(attempt(config.clone(), shim.clone()))? {
            break;
        }
        std::thread::sleep(POLL);
    }
    Ok(())
}

/// Undoes every pending change. `false` if a sidecar lives, and so nothing was looked at.
pub(crate) async fn attempt(config: Config, shim: PathBuf) -> io::Result<bool> {
    let _gate = State::gate(&config.state_dir).map_err(io::Error::other)?;
    for_each_change(config, shim, undo).await
}

async fn for_each_change(
    config: Config,
    shim: PathBuf,
    end: impl AsyncFn(&Arc<Site>, &PluginName, Activation) -> io::Result<()>,
) -> io::Result<bool> {
    let site = match Site::open(config, shim) {
        Err(OpenError::Locked(_)) => return Ok(false),
        site => Arc::new(site.map_err(io::Error::other)?),
    };
    site.state.register_secrets(&site.redactor)?;
    let mut result = Ok(true);
    for plugin in site.state.plugins()? {
        // An error for one plugin must not stop the undo of the others.
        let ended = match Activation::pending(&site, &plugin).await {
            Ok(Some(change)) => end(&site, &plugin, change).await,
            other => other.map(drop),
        };
        if let Err(error) = ended {
            result = Err(io::Error::other(format!("{plugin}: {error}")));
        }
    }
    disarm(&site).await;
    result
}

async fn undo(site: &Arc<Site>, plugin: &PluginName, change: Activation) -> io::Result<()> {
    let systemd = Systemd(site.clone());
    let boot = if site.has_systemd() { systemd.boot().await } else { Boot::Finished };
    let mut message =
        "the sidecar died in the change and stayed away, so the node undid it itself".into();
    if change.has_had_its_boot() || boot == Boot::Emergency {
        let (starting, complaints) = systemd.boot_problems().await;
        let cause = match boot {
            Boot::Emergency => "the boot ended in emergency mode".into(),
            Boot::Unfinished => {
                format!("the boot did not finish, and waited for {}", starting.join(", "))
            }
            Boot::Finished => "no sidecar confirmed the boot in time".into(),
        };
        message = format!("{cause}, so the node undid the change itself\n{complaints}");
    }
    eprintln!("{NAME}: {plugin}: {message}");
    change.save_outcome(Err(Failure::new(Reason::Unhealthy, message.trim_end())));
    change.undo().await?;
    change.settle_undo().await?;
    // The node must reboot to leave emergency mode, even if the undo itself needed no reboot.
    if boot == Boot::Emergency {
        systemd.reboot(true).await.map_err(io::Error::other)?;
    }
    Ok(())
}
