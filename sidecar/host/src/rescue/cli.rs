//! The commands of `refit-rescue` for a person on the node. They need no API server, container
//! runtime or sidecar.

use std::{
    fs::{self, File},
    io,
    net::IpAddr,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use refit_api::PluginName;
use serde::{Deserialize, Serialize};

use super::timer;
use crate::{
    Config, Executor, OpenError, kept_off, root::if_present, site::Site, state::State,
    supervisor::Supervisor,
};

const USAGE: &str = "usage: refit-rescue list | undo PLUGIN | allow PLUGIN  [--state-dir FOLDER]
  list    the plugins on this node, and those that are kept off it
  undo    takes a plugin off this node, restores what it replaced, and keeps it off
  allow   lets Refit install it again";
/// In the state folder: what the sidecar was started with.
const NODE: &str = "node.json";
/// How long to wait for a running sidecar, which first ends the change that it is making.
const TIMEOUT: Duration = Duration::from_mins(3);
const LOOK_EVERY: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
struct Node {
    name: String,
    ip: IpAddr,
    confined_to: Option<PathBuf>,
}

/// Writes to the state folder all that the commands need, including the program itself.
pub(crate) fn install(site: &Site) -> io::Result<()> {
    let confined_to = site.executor.is_confined().then(|| site.executor.root().into());
    let node = Node { name: site.node_name.clone(), ip: site.node_ip, confined_to };
    site.state.write(&format!("/{NODE}"), &node)?;
    if site.executor.is_confined() {
        return Ok(());
    }
    timer::copy_program(site, &site.state.root, &format!("/{}", timer::NAME))
}

pub(crate) fn run(arguments: &[String]) -> io::Result<()> {
    let words = Vec::from_iter(arguments.iter().map(String::as_str));
    let (words, state_dir) = match words.split_last_chunk() {
        Some((words, ["--state-dir", folder])) => (words, PathBuf::from(folder)),
        _ => (&words[..], std::env::current_exe()?.with_file_name("")),
    };
    let names = || -> io::Result<Vec<String>> {
        let unreadable = |error| {
            io::Error::other(format!(
                "cannot read {}: {error}; run it as root, or name Refit's state folder with --state-dir",
                state_dir.display()
            ))
        };
        let entries = fs::read_dir(state_dir.join("plugins")).map_err(unreadable)?;
        let folders = entries.flatten().filter(|it| it.path().is_dir());
        Ok(folders.map(|it| it.file_name().to_string_lossy().into()).collect())
    };
    let is_off =
        |plugin: &str| Ok::<_, io::Error>(kept_off::list(&state_dir)?.contains(&plugin.into()));
    match *words {
        ["list"] => {
            names()?.iter().for_each(|plugin| println!("{plugin}"));
            kept_off::list(&state_dir)?.iter().for_each(|plugin| println!("{plugin} (kept off)"));
        }
        ["undo", plugin] if names()?.iter().any(|it| it == plugin) || is_off(plugin)? => {
            undo(&state_dir, &plugin.into())?;
            println!("{plugin} is off this node, until: refit-rescue allow {plugin}");
            println!("If it took a reboot to come into effect, reboot the node.");
        }
        ["undo", plugin] => {
            return Err(io::Error::other(format!(
                "this node has no {plugin}; it has: {}",
                names()?.join(", ")
            )));
        }
        ["allow", plugin] if is_off(plugin)? => {
            fs::remove_file(kept_off::folder(&state_dir).join(plugin))?;
            println!("Refit may install {plugin} here again.");
        }
        ["allow", plugin] => return Err(io::Error::other(format!("{plugin} is not kept off"))),
        ["--help" | "-h" | "help"] => println!("{USAGE}"),
        _ => return Err(io::Error::other(USAGE)),
    }
    Ok(())
}

/// Marks the plugin as kept off, and removes it. If a sidecar is running, waits for it to see the
/// mark and do the removal.
fn undo(state_dir: &Path, plugin: &PluginName) -> io::Result<()> {
    let folder = kept_off::folder(state_dir);
    fs::create_dir_all(&folder)?;
    File::create(folder.join(&**plugin))?;
    [&*folder, state_dir].into_iter().try_for_each(|it| File::open(it)?.sync_all())?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (began, mut has_told) = (Instant::now(), false);
    while if_present(fs::metadata(state_dir.join("plugins").join(&**plugin)))?.is_some() {
        if runtime.block_on(undo_alone(state_dir, plugin))? {
            break;
        }
        if !std::mem::replace(&mut has_told, true) {
            eprintln!("Waiting up to {TIMEOUT:?} for the sidecar, which is running, to do it.");
        }
        if began.elapsed() > TIMEOUT {
            let advice =
                "the sidecar has not undone it; see its log, or kill it and run this again";
            return Err(io::Error::other(advice));
        }
        std::thread::sleep(LOOK_EVERY);
    }
    Ok(())
}

/// Removes the plugin in this process. Returns `false`, and does nothing, if a sidecar is running.
async fn undo_alone(state_dir: &Path, plugin: &PluginName) -> io::Result<bool> {
    let Node { name, ip, confined_to } = serde_json::from_slice(&fs::read(state_dir.join(NODE))?)?;
    let executor =
        confined_to.map_or(Executor::Host { root: "/".into() }, |root| Executor::Confined { root });
    let (guardrails, downloads) = Default::default();
    let config = Config {
        state_dir: state_dir.into(),
        executor,
        node_name: name,
        node_ip: ip,
        guardrails,
        downloads,
    };
    let _gate = State::gate(state_dir).map_err(io::Error::other)?;
    let supervisor = match Site::open(config, "/proc/self/exe".into()) {
        Err(OpenError::Locked(_)) => return Ok(false),
        site => Supervisor::new(site.map_err(io::Error::other)?),
    };
    supervisor.site.state.register_secrets(&supervisor.site.redactor)?;
    let result = supervisor.take_off(plugin).await;
    supervisor.close().await;
    result.map(|_| true).map_err(io::Error::other)
}
