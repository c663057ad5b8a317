//! Pure: where each version of containerd's file has a key, and whether the runtime reports it.

use refit_api::{Containerd, ContainerdKey};
use serde_json::{Value, json};

/// Version 2 has one plugin where version 3 has these two.
pub(super) const CRI: &str = "io.containerd.grpc.v1.cri";
pub(super) const RUNTIME: &str = "io.containerd.cri.v1.runtime";
pub(super) const IMAGES: &str = "io.containerd.cri.v1.images";
/// The keys of the images plugin that version 2 has in the table `containerd`.
const MOVED: [&str; 3] = ["snapshotter", "disable_snapshot_annotations", "discard_unpacked_layers"];

pub(super) fn key(plugin: &str, key: &[&str], value: Value) -> ContainerdKey {
    ContainerdKey {
        plugin: Some(plugin.into()),
        key: key.iter().map(|it| (*it).into()).collect(),
        value,
    }
}

pub(super) fn runtime(name: &str, table: Value) -> ContainerdKey {
    key(RUNTIME, &["containerd", "runtimes", name], table)
}

pub(super) fn is_of_cri(set: &ContainerdKey) -> bool {
    set.plugin.as_deref().is_some_and(|it| [CRI, RUNTIME, IMAGES].contains(&it))
}

/// The key's full path in a configuration file of that version.
pub(super) fn path(set: &ContainerdKey, version: u64) -> Vec<String> {
    let key = Vec::from_iter(set.key.iter().map(String::as_str));
    let path = match (set.plugin.as_deref(), &key[..]) {
        (None, _) => key,
        (Some(IMAGES), ["pinned_images", "sandbox"]) if version == 2 => {
            vec!["plugins", CRI, "sandbox_image"]
        }
        (Some(IMAGES), [name]) if version == 2 && MOVED.contains(name) => {
            vec!["plugins", CRI, "containerd", name]
        }
        (Some(IMAGES | RUNTIME), _) if version == 2 => [&["plugins", CRI], &key[..]].concat(),
        (Some(plugin), _) => [&["plugins", plugin], &key[..]].concat(),
    };
    path.into_iter().map(Into::into).collect()
}

pub(super) fn get<'a>(config: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(config, |table, name| table.get(name))
}

/// What differs in `reported`, which is the configuration in the CRI's status. That has the shape of
/// version 2 with names in camel case, and in containerd 2 it lacks the images plugin's keys.
pub(crate) fn not_in_effect(wanted: &Containerd, reported: &Value) -> Option<String> {
    let plain = |name: &str| name.replace('_', "").to_lowercase();
    let find = |set: &ContainerdKey| {
        path(set, 2).iter().skip(2).try_fold(reported, |table, name| {
            table
                .as_object()?
                .iter()
                .find(|(theirs, _)| plain(theirs) == plain(name))
                .map(|it| it.1)
        })
    };
    for (name, table) in &wanted.runtimes {
        let found =
            find(&key(RUNTIME, &["containerd", "runtimes", name, "runtime_type"], json!(null)));
        if found != Some(&table["runtime_type"]) {
            return Some(format!("it has no runtime {name} of the type {}", table["runtime_type"]));
        }
    }
    let folder = find(&key(IMAGES, &["registry", "config_path"], json!(null)));
    if !wanted.registries.is_empty() && folder == Some(&json!("")) {
        return Some("it reads no folder of registries".into());
    }
    let is_plain = |value: &Value| !value.is_object() && !value.is_array();
    wanted.set.iter().filter(|it| is_of_cri(it) && is_plain(&it.value)).find_map(|set| {
        // It may spell a duration in another way.
        let is_duration =
            set.key.last().is_some_and(|it| it.ends_with("timeout") || it.ends_with("period"));
        let found = find(set).filter(|it| **it != set.value && !is_duration)?;
        Some(format!("its {} is {found}, and not {}", set.key.join("."), set.value))
    })
}
