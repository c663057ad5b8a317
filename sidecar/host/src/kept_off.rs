//! Plugins that someone on the node keeps off it. Each has an empty file in the state folder.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Weak,
    time::Duration,
};

use refit_api::{MAX_PLUGINS, PluginName, Reason};

use crate::{
    Changes, Failure, root::if_present, state::paths::is_plain_name, supervisor::Supervisor,
    transaction::Goal,
};

const LOOK_EVERY: Duration = Duration::from_secs(2);
/// Long, since each failed attempt may have restarted something.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);

pub(crate) fn folder(state_dir: &Path) -> PathBuf {
    state_dir.join("off")
}

pub(crate) fn list(state_dir: &Path) -> io::Result<Vec<PluginName>> {
    let entries = if_present(fs::read_dir(folder(state_dir)))?.into_iter().flatten();
    let names = entries.map(|it| Ok(it?.file_name().to_string_lossy().as_ref().into()));
    let mut names = names.collect::<io::Result<Vec<PluginName>>>()?;
    names.retain(|it| it.len() <= 63 && is_plain_name(it));
    names.sort();
    names.truncate(MAX_PLUGINS);
    Ok(names)
}

pub(crate) fn refuse_install(state_dir: &Path, plugin: &PluginName) -> Result<(), Failure> {
    match list(state_dir)?.contains(plugin) {
        true => Err(Failure::new(
            Reason::KeptOff,
            format!("let it back on the node with: refit-rescue allow {plugin}"),
        )),
        false => Ok(()),
    }
}

/// Removes the plugins that are kept off, for as long as the supervisor runs.
pub(crate) async fn enforce(supervisor: Weak<Supervisor>) {
    while let Some(supervisor) = supervisor.upgrade().filter(|it| !it.closing.is_cancelled()) {
        let mut pause = LOOK_EVERY;
        if let Ok(plugins) = supervisor.on_disk(|site| list(&site.state.dir)).await {
            supervisor
                .kept_off
                .send_if_modified(|known| std::mem::replace(known, plugins.clone()) != plugins);
            for plugin in plugins.iter().filter(|it| supervisor.statuses.get(it).is_some()) {
                let _turn = supervisor.turn.lock().await;
                if let Err(failure) = supervisor.take_off(plugin).await {
                    tracing::error!(%plugin, %failure, "cannot take off a plugin that is kept off");
                    pause = PAUSE_AFTER_FAILURE;
                }
            }
        }
        drop(supervisor);
        tokio::time::sleep(pause).await;
    }
}

impl Supervisor {
    /// Removes the plugin. It needs no network, waits for no health, and never reboots. The caller
    /// holds the turn.
    pub(crate) async fn take_off(&self, plugin: &PluginName) -> Result<Changes, Failure> {
        self.change(plugin, Goal::Revert(None), None).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_that_a_release_can_have_is_kept_off() {
        let state = tempfile::tempdir().unwrap();
        fs::create_dir(folder(state.path())).unwrap();
        for name in ["my.agent", "cni", ".cni.swp", "cni~"] {
            fs::write(folder(state.path()).join(name), "").unwrap();
        }
        assert_eq!(list(state.path()).unwrap(), ["cni".into(), "my.agent".into()]);
    }
}
