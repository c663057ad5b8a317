//! Arms and disarms the rescue.

use std::{
    fs::File,
    io,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use refit_api::{HealthRules, Reason};
use rustix::fs::StatVfsMountFlags;

use super::location;
use crate::{
    Failure,
    root::{Permissions, Root},
    site::{Site, blocking},
    state::paths,
    systemd::{
        Systemd,
        unit::{self, BOOT_RESCUE, RESCUE_SERVICE, RESCUE_TIMER},
    },
};

/// The name of the copy, which makes it the rescue.
pub(crate) const NAME: &str = "refit-rescue";
/// The copy's last argument when a boot runs it.
pub(super) const AT_BOOT: &str = "--at-boot";
/// Where the copy goes, while it is armed, if the state folder is mounted noexec.
const SPARE_PATH: &str = "/etc/refit-rescue";
/// In the state folder: Refit made the folder of links for the boot, and so may remove it.
const MADE_FOLDER: &str = "/rescue-made-folder";
const MARGIN: Duration = Duration::from_secs(5);
/// What a sidecar gets on top, to be running again after a boot.
const BOOT_MARGIN: Duration = Duration::from_mins(5);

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
        if state.root.stat(&paths::file(&plugin, paths::PENDING))?.is_some() {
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
    if is_noexec
        || !site.has_copied_itself.load(Ordering::Relaxed)
        || root.stat(&program)?.is_none()
    {
        copy_program(site, root, &program)?;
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
        let write = |fresh: &str| root.write(fresh, text.as_bytes(), &Permissions::of_mode(0o644));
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
        root.set_permissions(fresh, Some(&copy), &Permissions::of_mode(0o700))
            .and_then(|()| copy.sync_all())
    })?;
    site.has_copied_itself.store(true, Ordering::Relaxed);
    Ok(())
}

/// Atomic and durable.
fn replace(root: &Root, path: &str, make: impl FnOnce(&str) -> io::Result<()>) -> io::Result<()> {
    let folder = refit_archive::path::parent(path);
    let fresh = format!("{folder}/.{NAME}.new");
    root.remove_file(&fresh)?;
    make(&fresh).inspect_err(|_| drop(root.remove_file(&fresh)))?;
    root.rename(&fresh, path)?;
    root.sync(folder)
}
