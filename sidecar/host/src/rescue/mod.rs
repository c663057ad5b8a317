//! Self-rescue: a systemd timer that runs a copy of the sidecar, which undoes an uncommitted change.
//! A boot runs the copy too, before any service.
//!
//! The state folder's lock keeps the two apart. While a sidecar lives, the change is its to end.

mod location;

use std::{
    fs::File,
    io,
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use refit_api::{HealthRules, PluginName, Reason};
use rustix::fs::StatVfsMountFlags;

use crate::{
    Config, Executor, Failure, OpenError,
    activation::Activation,
    root::Root,
    site::{Site, blocking},
    state::{Stage, State, journal_path},
    systemd::{
        Systemd,
        unit::{self, BOOT_RESCUE, RESCUE_SERVICE, RESCUE_TIMER},
    },
};

/// The name of the copy, which makes it the rescue.
pub(crate) const NAME: &str = "refit-rescue";
/// The copy's last argument when a boot runs it.
const AT_BOOT: &str = "--at-boot";
/// Where the copy goes, while it is armed, if the state folder is mounted noexec.
const SPARE_PATH: &str = "/etc/refit-rescue";
/// In the state folder: Refit made the folder of links for the boot, and so may remove it.
const MADE_FOLDER: &str = "/rescue-made-folder";
const MARGIN: Duration = Duration::from_secs(5);
/// What a sidecar gets on top, to be running again after a boot.
const BOOT_MARGIN: Duration = Duration::from_mins(5);
const POLL: Duration = Duration::from_secs(1);

/// Starts the timer, from zero. It starts again at each boot until it is disarmed.
pub(crate) async fn arm(
    site: &Arc<Site>,
    rules: &HealthRules,
    reboots: bool,
) -> Result<(), Failure> {
    let margin = if reboots { BOOT_MARGIN } else { MARGIN };
    let patience = rules.timeout.duration() + rules.stable_for.duration() + margin;
    let (systemd, site) = (Systemd(site.clone()), site.clone());
    let armed = async {
        blocking(move || install(&site, patience)).await.map_err(|error| error.to_string())?;
        systemd.reload().await?;
        systemd.order("stop", &[RESCUE_SERVICE]).await?;
        systemd.order("restart", &[RESCUE_TIMER]).await
    };
    let unarmed =
        |cause| Failure::new(Reason::WriteFailed, format!("cannot arm the rescue: {cause}"));
    armed.await.map_err(unarmed)
}

/// Does nothing while any change is pending. A timer that stays armed finds nothing to undo.
pub(crate) async fn disarm(site: &Arc<Site>) {
    if let Err(error) = try_to_disarm(site).await {
        tracing::warn!(%error, "cannot disarm the rescue");
    }
}

async fn try_to_disarm(site: &Arc<Site>) -> io::Result<()> {
    let (root, state) = (&site.root, &site.state);
    for plugin in state.plugins()? {
        if state.root.stat(&journal_path(&plugin, Stage::Pending))?.is_some() {
            return Ok(());
        }
    }
    let [folder, at_boot] = [root.resolve(unit::FOLDER)?, root.resolve(unit::EARLY_IN_BOOT)?];
    let timer = format!("{folder}/{RESCUE_TIMER}");
    if root.stat(&timer)?.is_none() {
        return Ok(());
    }
    // The service is left to end by itself, since this may be it.
    let stopped = Systemd(site.clone()).order("stop", &[RESCUE_TIMER]).await;
    root.remove_file(&root.resolve(SPARE_PATH)?)?;
    root.remove_file(&format!("{at_boot}/{BOOT_RESCUE}"))?;
    root.remove_file(&format!("{at_boot}/{RESCUE_TIMER}"))?;
    root.remove_file(&format!("{folder}/{BOOT_RESCUE}"))?;
    root.remove_file(&format!("{folder}/{RESCUE_SERVICE}"))?;
    root.remove_file(&timer)?;
    if state.root.stat(MADE_FOLDER)?.is_some() {
        root.remove_folder_if_empty(&at_boot)?;
        if root.stat(&at_boot)?.is_none() {
            state.root.remove_file(MADE_FOLDER)?;
        }
    }
    stopped.map_err(io::Error::other)
}

fn install(site: &Site, patience: Duration) -> io::Result<()> {
    let (root, state_folder) = (&site.root, location::state_folder_on_host(site)?);
    let is_noexec = root.filesystem(&state_folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC);
    let program =
        if is_noexec { root.resolve(SPARE_PATH)? } else { format!("{state_folder}/{NAME}") };
    // Once for each sidecar, so that the copy reads the journals that this version writes.
    if !site.has_copied_itself.load(Ordering::Relaxed) || root.stat(&program)?.is_none() {
        copy_program(site, root, &program)?;
        site.has_copied_itself.store(true, Ordering::Relaxed);
    }
    let argv = [program, state_folder, site.node_name.clone(), site.node_ip.to_string()];
    let [folder, at_boot] = [root.resolve(unit::FOLDER)?, root.resolve(unit::EARLY_IN_BOOT)?];
    if root.stat(&at_boot)?.is_none() {
        site.state.write(MADE_FOLDER, &())?;
        root.make_folder(&at_boot, 0o755)?;
    }
    for (name, text) in [
        (RESCUE_TIMER, unit::rescue_timer(patience)),
        (RESCUE_SERVICE, unit::rescue_service(&argv)),
        (BOOT_RESCUE, unit::boot_rescue(&[&argv[..], &[AT_BOOT.into()]].concat())),
    ] {
        let write = |fresh: &str| root.write(fresh, text.as_bytes(), 0o644, None);
        replace(root, &format!("{folder}/{name}"), write)?;
    }
    [RESCUE_TIMER, BOOT_RESCUE].into_iter().try_for_each(|name| {
        let link = |fresh: &str| root.symlink(fresh, &format!("../{name}"));
        replace(root, &format!("{at_boot}/{name}"), link)
    })
}

pub(crate) fn copy_program(site: &Site, root: &Root, path: &str) -> io::Result<()> {
    replace(root, path, |fresh| {
        let mut copy = root.create(fresh)?;
        io::copy(&mut File::open(&site.shim)?, &mut copy)?;
        root.hand_over(fresh, &copy, 0o700, None).and_then(|()| copy.sync_all())
    })
}

/// Atomic and durable.
fn replace(root: &Root, path: &str, make: impl FnOnce(&str) -> io::Result<()>) -> io::Result<()> {
    let folder = crate::path::parent(path);
    let fresh = format!("{folder}/.{NAME}.new");
    root.remove_file(&fresh)?;
    make(&fresh).inspect_err(|_| drop(root.remove_file(&fresh)))?;
    root.rename(&fresh, path)?;
    root.sync(folder)
}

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
    change.leave_word(Err(Failure::new(Reason::Unhealthy, message)));
    change.undo_at_boot().await
}

async fn undo(plugin: &PluginName, change: Activation) -> io::Result<()> {
    eprintln!("{NAME}: undoing the change to {plugin}, which no sidecar has confirmed");
    let message = "the sidecar died in the change and stayed away, so the node undid it itself";
    change.leave_word(Err(Failure::new(Reason::Unhealthy, message)));
    change.undo().await?;
    change.settle_undo().await
}
