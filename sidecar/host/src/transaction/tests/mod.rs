//! Real files under injected crashes and errors, and random histories against a model.

mod kinds;
mod samples;
mod settings;

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use proptest::{prelude::*, test_runner::RngSeed};
use refit_api::{Content, Reason};
use refit_archive::path;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::{
    Config, Executor,
    fault::{Fault, with_fault},
    package_manager::gather,
    resource::Phase,
    state::{Item, Manifest, PackWriter},
};

/// Paths with what is at them. A file's content is its text.
type Tree = BTreeMap<String, Item<String>>;

fn file(text: &str, mode: u32) -> Item<String> {
    Item::File { content: text.into(), mode }
}

fn link(target: &str) -> Item<String> {
    Item::Link { target: target.into() }
}

fn tree<const N: usize>(items: [(&str, Item<String>); N]) -> Tree {
    items.into_iter().map(|(path, item)| (path.into(), item)).collect()
}

/// Later layers cover earlier ones, and every folder on the way is there.
fn stacked<'a>(layers: impl IntoIterator<Item = &'a Tree>) -> Tree {
    let mut all = Tree::new();
    for (path, item) in layers.into_iter().flatten() {
        all.extend(path::ancestors(path).map(|folder| (folder.into(), Item::Folder)));
        all.insert(path.clone(), item.clone());
    }
    all
}

fn read_tree(top: &Path, folder: &str, tree: &mut Tree) {
    for entry in fs::read_dir(top.join(format!(".{folder}"))).unwrap().map(Result::unwrap) {
        let path = format!("{folder}/{}", entry.file_name().to_str().unwrap());
        let metadata = entry.metadata().unwrap();
        let item = if metadata.is_dir() {
            read_tree(top, &path, tree);
            Item::Folder
        } else if metadata.is_symlink() {
            link(fs::read_link(entry.path()).unwrap().to_str().unwrap())
        } else {
            file(&fs::read_to_string(entry.path()).unwrap(), metadata.permissions().mode() & 0o7777)
        };
        tree.insert(path, item);
    }
}

fn config(dir: &Path) -> Config {
    Config {
        state_dir: dir.join("state"),
        executor: Executor::Confined { root: dir.join("root") },
        node_name: "node".into(),
        node_ip: [127, 0, 0, 1].into(),
        guardrails: Default::default(),
        downloads: Default::default(),
    }
}

struct Bench {
    site: Site,
    dir: TempDir,
}

impl Bench {
    fn with(host: &Tree) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().join("root");
        let site = Site::open(config(dir.path()), "unused".into()).unwrap();
        for (path, item) in stacked([host]) {
            let path = root.join(&path[1..]);
            match item {
                Item::Folder => fs::create_dir(path).unwrap(),
                Item::Link { target } => symlink(target, path).unwrap(),
                Item::File { content, mode } => {
                    fs::write(&path, content).unwrap();
                    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
                }
            }
        }
        Self { site, dir }
    }

    fn on_disk(&self, path: &str) -> PathBuf {
        self.dir.path().join(format!("root{path}"))
    }

    fn host(&self) -> Tree {
        let mut tree = Tree::new();
        read_tree(&self.dir.path().join("root"), "", &mut tree);
        tree
    }

    fn revision(&self, plugin: &PluginName, files: &Tree) -> Revision {
        self.revision_of(plugin, json!({"version": version(files)}), files)
    }

    fn revision_of(&self, plugin: &PluginName, spec: Value, files: &Tree) -> Revision {
        let content = serde_json::from_value::<Content>(spec).unwrap();
        let scratch = self.site.state.scratch().unwrap();
        let mut pack = PackWriter::new(scratch.as_file());
        let pack_item = |(path, item): (&String, &Item<String>)| {
            (path.clone(), item.clone().map(|text| pack.add(text.as_bytes()).unwrap()))
        };
        let layout = files.iter().map(pack_item).collect();
        let packages = gather(&self.site, &content, &[], &mut pack, &Default::default()).unwrap();
        let manifest = Manifest {
            reference: content.reference(plugin),
            content,
            variant: None,
            labels: Default::default(),
            capabilities: Default::default(),
            layout,
            packages,
        };
        pack.seal(&manifest).unwrap();
        Revision::new(manifest, scratch)
    }

    /// `None` removes. An unhealthy change is applied and then undone.
    fn change(&self, plugin: &str, files: Option<&Tree>, healthy: bool) -> Result<(), Failure> {
        let plugin = &plugin.into();
        self.go_to(plugin, files.map(|files| self.revision(plugin, files)), healthy)
    }

    fn go_to(
        &self,
        plugin: &PluginName,
        revision: Option<Revision>,
        healthy: bool,
    ) -> Result<(), Failure> {
        let site = &self.site;
        let goal = revision.map_or(Goal::Remove, |it| Goal::Install {
            rehearsed: Default::default(),
            revision: it.into(),
            stable: None,
            granted: Disruption::None,
        });
        let attempt = Transaction::begin(site, plugin, goal).and_then(|change| {
            change.stage(site, plugin)?;
            change.journal.run_phase(Phase::Apply, site, plugin)?;
            change.journal.run_phase(Phase::AfterHooks, site, plugin)?;
            if !healthy {
                return Err(Failure::new(Reason::Unhealthy, "on purpose"));
            }
            Ok(change.journal.commit(site, plugin)?)
        });
        attempt.map_err(|failure| recover(site, plugin).map_or_else(Into::into, |()| failure))
    }

    fn recover(&self, plugin: &str) {
        recover(&self.site, &plugin.into()).unwrap();
    }
}

fn recover(site: &Site, plugin: &PluginName) -> io::Result<()> {
    Journal::pending(site, plugin)?
        .map_or(Ok(()), |journal| journal.run_phase(Phase::Undo, site, plugin))?;
    discard(site, plugin)
}

fn version(files: &Tree) -> String {
    refit_api::Digest::sha256(format!("{files:?}").as_bytes()).short().into()
}

#[test]
fn many_files_cost_two_operations_each_and_no_sync() {
    let files: Tree = (0..200).map(|i| (format!("/many/{i}"), file("x", 0o644))).collect();
    let bench = Bench::with(&Tree::new());
    let too_many = Fault::Crash(2 * files.len() + 20);
    assert_eq!(with_fault(too_many, || bench.change("p", Some(&files), true)), (Ok(()), false));
    assert_eq!(bench.host(), stacked([&files]));
}

#[test]
fn an_undo_keeps_what_a_service_wrote_in_a_new_folder() {
    let bench = Bench::with(&Tree::new());
    let (site, plugin) = (&bench.site, &"p".into());
    let (old, new) = (tree([("/a", file("1", 0o644))]), tree([("/a/b", file("2", 0o644))]));
    bench.change("p", Some(&old), true).unwrap();
    let goal = Goal::Install {
        rehearsed: Default::default(),
        revision: bench.revision(plugin, &new).into(),
        stable: None,
        granted: Disruption::None,
    };
    let change = Transaction::begin(site, plugin, goal).unwrap();
    change
        .stage(site, plugin)
        .and_then(|()| change.journal.run_phase(Phase::Apply, site, plugin))
        .unwrap();
    site.root.create("/a/data").unwrap();

    bench.recover("p");
    assert_eq!(bench.host()["/a"], old["/a"]);
    assert!(bench.host().keys().any(|path| path.ends_with(".displaced/data")));
}

/// Few names, so that revisions and plugins often meet on a path.
fn any_revision() -> impl Strategy<Value = Tree> {
    let item = ("[01]", prop::sample::select(vec![0o644, 0o755]));
    let item = item.prop_map(|(text, mode)| file(&text, mode));
    prop::collection::btree_map("(/[abc]){1,3}", item, 0..4).prop_map(|files| {
        let is_on_top = |path: &str| !path::ancestors(path).any(|up| files.contains_key(up));
        files.clone().into_iter().filter(|(path, _)| is_on_top(path)).collect()
    })
}

/// Whether a path would have two owners, or be a file for one party and a folder for another.
fn clashes(files: &Tree, host: &Tree, other: &Tree) -> bool {
    let around = stacked([host, other]);
    stacked([files]).iter().any(|(path, item)| {
        let is_folder = |item: &Item<String>| *item == Item::Folder;
        other.contains_key(path)
            || around.get(path).is_some_and(|it| is_folder(it) != is_folder(item))
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_history_leaves_the_hosts_own_files_under_those_of_the_installed_plugins(
        host in any_revision(),
        history in prop::collection::vec(
            (0..2usize, prop::option::weighted(0.8, any_revision()), prop::bool::weighted(0.8), 0..80usize),
            1..12,
        ),
    ) {
        let bench = Bench::with(&host);
        let mut model = [Tree::new(), Tree::new()];
        for (who, files, healthy, crash_at) in history {
            let plugin = ["p", "q"][who];
            let change = || bench.change(plugin, files.as_ref(), healthy);
            let (result, crashed) = with_fault(Fault::Crash(crash_at), change);
            bench.recover(plugin);

            let files = files.unwrap_or_default();
            let should_stand = healthy && !clashes(&files, &host, &model[1 - who]);
            prop_assert!(result.is_ok() == should_stand || (crashed && should_stand), "{:?}", result);
            if result.is_ok() {
                model[who] = files;
            }
            prop_assert_eq!(bench.host(), stacked([&host, &model[0], &model[1]]));
        }
        for plugin in ["p", "q"] {
            bench.change(plugin, None, true).unwrap();
        }
        prop_assert_eq!(bench.host(), stacked([&host]));
    }
}
