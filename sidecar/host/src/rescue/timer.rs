//! Arms and disarms the rescue.

use std::{
    fs::File,
    io,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use refit_api::{HealthRules, Reason};
use refit_archive::path;
use rustix::fs::StatVfsMountFlags;

use super::{
    location,
    units::{self, AT_BOOT, Entry, Rescue, SERVICE, TIMER},
};

use crate::{
    Failure,
    root::{Permissions, Root},
    site::{Site, blocking},
    state::paths,
    systemd::{Systemd, unit},
};

/// The copy's file name. A sidecar binary that is started under this name runs as the rescue.
pub(crate) const NAME: &str = "refit-rescue";
/// Where the copy goes, while it is armed, if the state folder is mounted noexec.
const SPARE_PATH: &str = "/etc/refit-rescue";
/// In the state folder: the folders that Refit made for the rescue, and so may remove. 0.1.0 has
/// `null` there for the only one that it made.
const MADE_FOLDERS: &str = "/rescue-made-folder";
const FIRST_FOLDER: &str = "/etc/systemd/system/basic.target.wants";
const WATCHDOG: &str = "/sys/class/watchdog/watchdog0";
const MARGIN: Duration = Duration::from_secs(5);
/// The margin for a change that reboots, since the sidecar needs time to return after a boot.
const BOOT_MARGIN: Duration = Duration::from_mins(5);

/// Starts the timer, from zero. It starts again at each boot until it is disarmed. `fresh` are the
/// paths that the change makes.
pub(crate) async fn arm(
    site: &Arc<Site>,
    rules: &HealthRules,
    reboots: bool,
    fresh: Vec<String>,
) -> Result<(), Failure> {
    let margin = if reboots { BOOT_MARGIN } else { MARGIN };
    let time_limit = rules.timeout.duration() + rules.stable_for.duration() + margin;
    let (systemd, site) = (Systemd(site.clone()), site.clone());
    let armed = async {
        blocking(move || install(&site, time_limit, reboots, &fresh))
            .await
            .map_err(|error| error.to_string())?;
        systemd.reload().await?;
        // A trial run. It finds this sidecar alive and exits, which proves that the host's policy
        // lets it run.
        if let Err(cause) = systemd.order("start", &[AT_BOOT]).await {
            let description = systemd.status(AT_BOOT).await.map_or(cause, |it| it.describe());
            return Err(systemd.with_output(AT_BOOT, &format!("{AT_BOOT} {description}")).await);
        }
        systemd.order("stop", &[SERVICE]).await?;
        systemd.order("restart", &[TIMER]).await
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
    if !is_armed(root)? {
        return Ok(());
    }
    // The service is not stopped, since this code may be running in it.
    let systemd = Systemd(site.clone());
    let stopped = systemd.order("stop", &[TIMER]).await;
    let had_watchdog = root.leads_to(units::WATCHDOG).is_some();
    for path in [SPARE_PATH.into()].into_iter().chain(Rescue::paths().into_iter().rev()) {
        root.remove_file(&root.resolve_parent(&path)?)?;
    }
    let mut made = made_folders(site);
    made.iter().try_for_each(|folder| root.remove_folder_if_empty(&root.resolve(folder)?))?;
    made.retain(|folder| root.leads_to(folder).is_some());
    if made.is_empty() {
        state.root.remove_file(MADE_FOLDERS)?
    } else {
        state.write(MADE_FOLDERS, &made)?
    }
    if had_watchdog {
        systemd.reload().await.map_err(io::Error::other)?;
    }
    stopped.map_err(io::Error::other)
}

pub(super) fn is_armed(root: &Root) -> io::Result<bool> {
    Ok(root.stat(&root.resolve_parent(&format!("{}/{TIMER}", unit::FOLDER))?)?.is_some())
}

fn made_folders(site: &Site) -> Vec<String> {
    let noted = site.state.read::<Option<_>>(MADE_FOLDERS).ok().flatten();
    noted.map_or(Vec::new(), |folders| folders.unwrap_or(vec![FIRST_FOLDER.into()]))
}

fn install(site: &Site, time_limit: Duration, reboots: bool, fresh: &[String]) -> io::Result<()> {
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
    let device = |path| Ok::<_, io::Error>(root.stat(path)?.map(|it| it.st_dev));
    // Use the watchdog only if nobody else does, and only if it can be stopped after the trial.
    let says = |name, text| {
        root.read_text(&format!("{WATCHDOG}/{name}"))
            .is_ok_and(|it| it.is_some_and(|it| it.trim() == text))
    };
    let rescue = Rescue {
        is_on_root: device(&state_folder)? == device("")?,
        uses_watchdog: reboots && says("state", "inactive") && says("nowayout", "0"),
        argv: vec![program, state_folder.clone(), site.node_name.clone(), site.node_ip.to_string()],
        time_limit,
    };
    for (typed, entry) in rescue.entries() {
        let path = root.resolve_parent(&typed)?;
        let folder = path::parent(&path);
        let is_missing = root.stat(folder)?.is_none();
        // The change's own undo cannot remove a folder while the rescue is in it.
        if is_missing || fresh.iter().any(|it| it == folder) {
            site.state.write(
                MADE_FOLDERS,
                &[made_folders(site), vec![path::parent(&typed).into()]].concat(),
            )?;
        }
        if is_missing {
            root.make_folder(folder, 0o755)?;
        }
        root.replace(&path, |spare| match &entry {
            Entry::File(text) => root.write(spare, text.as_bytes(), &Permissions::of_mode(0o644)),
            Entry::Link(target) => root.symlink(spare, target),
        })?;
    }
    Ok(())
}

/// The copy gets the SELinux label of the host's programs, since systemd may run no other.
pub(crate) fn copy_program(site: &Site, root: &Root, path: &str) -> io::Result<()> {
    let mut label = site.root.attributes("/usr/bin").unwrap_or_default();
    label.retain(|name, _| name == "security.selinux");
    root.replace(path, |fresh| {
        let mut copy = root.create(fresh)?;
        io::copy(&mut File::open(&site.shim)?, &mut copy)?;
        let permissions = Permissions { attributes: Some(label), ..Permissions::of_mode(0o700) };
        root.set_permissions(fresh, Some(&copy), &permissions).and_then(|()| copy.sync_all())
    })?;
    site.has_copied_itself.store(true, Ordering::Relaxed);
    Ok(())
}
