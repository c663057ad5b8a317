//! What every change works with: the host's root, the state folder, and the fixed facts about the
//! node.

use std::{
    fs, io,
    net::IpAddr,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::atomic::AtomicBool,
};

use refit_api::{Capability, Guardrails, Labels, Variables};
use tokio::sync::watch;

use crate::{
    Config, Downloads, Executor, OpenError, Probe, probe, redaction::Redactor, root::Root,
    state::State,
};

#[derive(Debug)]
pub(crate) struct Site {
    pub(crate) root: Root,
    pub(crate) state: State,
    /// Its root is absolute.
    pub(crate) executor: Executor,
    pub(crate) probe: Probe,
    /// The program that starts commands.
    pub(crate) shim: PathBuf,
    pub(crate) node_ip: IpAddr,
    pub(crate) node_name: String,
    pub(crate) guardrails: Guardrails,
    pub(crate) downloads: Downloads,
    pub(crate) redactor: Redactor,
    /// True from just before the host is told to reboot.
    pub(crate) rebooting: watch::Sender<bool>,
    /// Whether this sidecar has already copied its own binary for the rescue.
    pub(crate) has_copied_itself: AtomicBool,
    /// How many systemd jobs, such as restarts, this sidecar has started for each unit.
    pub(crate) jobs: parking_lot::Mutex<std::collections::BTreeMap<String, u64>>,
}

impl Site {
    pub(crate) fn open(config: Config, shim: PathBuf) -> Result<Self, OpenError> {
        let Config { state_dir, mut executor, node_name, node_ip, guardrails, downloads } = config;
        let state = State::open(&state_dir)?;
        if let Executor::Confined { root } = &mut executor {
            let made = fs::create_dir_all(&root).and_then(|()| fs::canonicalize(&root));
            *root = made.map_err(OpenError::at(root))?;
        } else {
            // Only root needs access. A confined executor's root may lie in the state folder, so
            // that one stays open to other users.
            let private = fs::Permissions::from_mode(0o700);
            fs::set_permissions(&state_dir, private).map_err(OpenError::at(&state_dir))?;
        }
        let open = |top: &Path| Root::open(top, "").map_err(OpenError::at(top));
        let (root, system) = (open(executor.root())?, open(executor.system_root())?);
        let probe = probe::probe(&executor, &root, &system, &state_dir)?;
        Ok(Self {
            root,
            state,
            executor,
            probe,
            shim,
            node_ip,
            node_name,
            guardrails,
            downloads,
            redactor: Redactor::default(),
            rebooting: watch::Sender::default(),
            has_copied_itself: AtomicBool::default(),
            jobs: Default::default(),
        })
    }

    pub(crate) fn variables(&self, version: &str) -> Variables {
        Variables {
            version: version.into(),
            labels: Labels::new(),
            arch: self.probe.system.arch,
            node_name: self.node_name.clone(),
            node_ip: self.node_ip.to_string(),
            root: match &self.executor {
                Executor::Host { .. } => String::new(),
                Executor::Confined { root } => root.to_string_lossy().into(),
            },
        }
    }

    pub(crate) fn variables_with(&self, version: &str, labels: &Labels) -> Variables {
        Variables { labels: labels.clone(), ..self.variables(version) }
    }

    /// Never under the confined executor.
    pub(crate) fn has_systemd(&self) -> bool {
        self.probe.capabilities.contains(&Capability::Systemd)
    }

    pub(crate) fn has_journal(&self) -> bool {
        self.root.leads_to("/run/systemd/journal/stdout").is_some()
    }

    pub(crate) fn boot_id(&self) -> io::Result<String> {
        let id = self.system_root()?.read("/proc/sys/kernel/random/boot_id")?;
        Ok(String::from_utf8_lossy(&id).trim().into())
    }

    pub(crate) fn system_root(&self) -> io::Result<Root> {
        Root::open(self.executor.system_root(), "")
    }
}

/// Runs blocking work on a thread of its own, so that it holds up no async task.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work)).await
}

/// The result of a task that nothing aborts.
pub(crate) async fn joined<T>(task: tokio::task::JoinHandle<T>) -> T {
    match task.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
