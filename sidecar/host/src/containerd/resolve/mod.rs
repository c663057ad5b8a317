//! Turns a release's `containerd` into the files, edits and restart that this host needs for it.

use refit_api::{
    Assignment, Body, ContainerdKey, Content, Edit, EditFormat, PinnedFile, PluginName, Reason,
    Registry,
};
use refit_archive::path;
use serde_json::{Value, json};

use super::{
    installation::{Installation, Manager},
    keys::{self, CRI, IMAGES, RUNTIME},
};
use crate::{Failure, root::Root};

/// k3s adds each of these by itself if it finds the program, and a second table would stop containerd.
const FOUND_BY_K3S: [&str; 11] = [
    "crun",
    "lunatic",
    "nvidia",
    "nvidia-cdi",
    "nvidia-experimental",
    "slight",
    "spin",
    "wasmedge",
    "wasmer",
    "wasmtime",
    "wws",
];

/// Where keys go.
enum Destination {
    /// A file that others own, and in which they leave edits alone.
    File(String, EditFormat),
    /// containerd or its manager merges the files of this folder.
    DropIns(String),
}

struct Config {
    destination: Destination,
    /// What containerd 1 makes of the file and its imports.
    meaning: Value,
    /// The file and each of its imports, which containerd 2 merges key by key.
    files: Vec<Value>,
    version: u64,
    /// In version 2, an import's table for a plugin replaces the whole of the main file's.
    import_with_cri: Option<String>,
}

/// `own` are the plugin's edits as they are installed.
pub(crate) fn resolve(
    root: &Root,
    installation: &Installation,
    (plugin, own): (&PluginName, &[Edit]),
    content: &mut Content,
) -> Result<(), Failure> {
    let (config, wanted) =
        (Config::read(root, installation, !own.is_empty())?, content.containerd.clone());
    let is_template = matches!(config.destination, Destination::File(_, EditFormat::Template));
    let runtimes =
        wanted.runtimes.iter().filter(|it| !is_template || !FOUND_BY_K3S.contains(&&**it.0));
    let mut all = Vec::from_iter(
        runtimes.map(|(name, table)| keys::runtime(name, config.with_cgroup_driver(table))),
    );
    // For a key that every plugin needs. Only the first plugin to find it missing or different sets
    // it.
    let provide = |set: ContainerdKey| {
        let path = keys::path(&set, config.version);
        let is_own = own.iter().flat_map(|it| &it.set).any(|it| it.key == path);
        let differs = |it: &Value| !it.is_object() && !it.is_number() && *it != set.value;
        (is_own || keys::get(&config.meaning, &path).is_none_or(differs)).then_some(set)
    };
    let mut provided = Vec::new();
    if matches!(config.destination, Destination::File(_, EditFormat::Toml)) {
        provided.extend(provide(ContainerdKey {
            plugin: None,
            key: vec!["version".into()],
            value: json!(2),
        }));
        // Before version 2.0, a list of runtimes replaces the default one.
        let runc = keys::runtime("runc", json!({"runtime_type": "io.containerd.runc.v2"}));
        let lacks_runc =
            config.version == 2 && !all.is_empty() && !wanted.runtimes.contains_key("runc");
        provided.extend(lacks_runc.then_some(runc).and_then(provide));
    }
    let is_brought =
        |ca: &str| content.files.iter().any(|it| std::path::Path::new(ca).starts_with(&it.path));
    let mut authorities = wanted.registries.values().filter_map(|it| it.ca.as_deref());
    if let Some(ca) = authorities.find(|ca| !is_brought(ca) && root.leads_to(ca).is_none()) {
        return Err(Failure::unsupported(format!("the host has no {ca}; add it to files")));
    }
    let mut restarts = false;
    match installation.manager {
        _ if wanted.registries.is_empty() => {}
        Manager::K3s | Manager::Rke2 => {
            let name = if installation.manager == Manager::K3s { "k3s" } else { "rke2" };
            let set =
                wanted.registries.iter().flat_map(|(host, it)| rancher_keys(host, it)).collect();
            add_edit(
                content,
                &format!("/etc/rancher/{name}/registries.yaml"),
                EditFormat::Yaml,
                set,
            );
            restarts = true;
        }
        _ => {
            let setting = config.registries(root, installation)?;
            let folder =
                setting.value.as_str().and_then(|it| it.split(':').next()).unwrap_or_default();
            let folder = folder.replace("${SNAP_DATA}", "/var/snap/microk8s/current");
            for (host, registry) in &wanted.registries {
                add_file(content, format!("{folder}/{host}/hosts.toml"), hosts_file(registry));
            }
            provided.extend(if matches!(config.destination, Destination::DropIns(_)) {
                Some(setting)
            } else {
                provide(setting)
            });
        }
    }
    all.extend(wanted.set.into_iter().chain(provided));
    // containerd reads the folder of registries at each pull, so that alone needs no restart.
    if (restarts || !all.is_empty()) && !content.restart.contains(&installation.unit) {
        content.restart.insert(0, installation.unit.clone());
    }
    config.write(plugin, all, content)
}

impl Config {
    fn read(
        root: &Root,
        Installation { manager, config, .. }: &Installation,
        is_installed: bool,
    ) -> Result<Self, Failure> {
        let (folder, text) = (path::parent(config), root.read_text(config)?.unwrap_or_default());
        let source = match manager {
            Manager::MicroK8s => format!("{folder}/containerd-template.toml"),
            _ => config.clone(),
        };
        let mut meaning = read_toml(root, &source)?;
        let version = match meaning["version"].as_u64() {
            // The plugin that gave the file its version may have left.
            None if meaning == json!({}) || is_installed => 2,
            Some(version @ 2..) => version,
            _ => {
                return Err(Failure::unsupported(format!(
                    "{source} has version 1; bring it to version 2 or later"
                )));
            }
        };
        let (patterns, mut import_with_cri) = (imports(&meaning, folder), None);
        let mut files = vec![meaning.clone()];
        for import in patterns.iter().flat_map(|it| matches(root, it)).filter(|it| *it != source) {
            let imported = read_toml(root, &import)?;
            if version == 2 && imported["plugins"][CRI].is_object() {
                meaning["plugins"][CRI] = imported["plugins"][CRI].clone();
                import_with_cri = Some(import);
            } else if let Some(registry) = imported["plugins"][IMAGES].get("registry") {
                meaning["plugins"][IMAGES]["registry"] = registry.clone();
            }
            files.push(imported);
        }
        let drop_ins = format!("{folder}/config-v3.toml.d");
        let destination = match manager {
            Manager::K0s if text.lines().any(|it| it.trim() == "# k0s_managed=true") => {
                Destination::DropIns(format!("{folder}/containerd.d"))
            }
            Manager::K3s | Manager::Rke2 if version == 2 => {
                Destination::File(format!("{folder}/config.toml.tmpl"), EditFormat::Template)
            }
            Manager::K3s | Manager::Rke2
                if patterns.iter().any(|it| path::parent(it) == drop_ins) =>
            {
                Destination::DropIns(drop_ins)
            }
            Manager::K3s | Manager::Rke2 => {
                Destination::File(format!("{folder}/config-v3.toml.tmpl"), EditFormat::Template)
            }
            _ => Destination::File(source, EditFormat::Toml),
        };
        Ok(Self { destination, meaning, files, version, import_with_cri })
    }

    /// From the last file that has the key.
    fn get(&self, plugin: &str, key: &[&str]) -> Option<&Value> {
        let path = keys::path(&keys::key(plugin, key, Value::Null), self.version);
        let found = self.files.iter().rev().find_map(|file| keys::get(file, &path));
        found.filter(|it| **it != "" && **it != json!({}))
    }

    /// A runtime that works as runc does must manage cgroups as the kubelet expects of runc.
    fn with_cgroup_driver(&self, runtime: &Value) -> Value {
        let of_runc =
            self.get(RUNTIME, &["containerd", "runtimes", "runc", "options", "SystemdCgroup"]);
        let mut runtime = runtime.clone();
        if runtime["runtime_type"] == "io.containerd.runc.v2"
            && runtime
                .get("options")
                .is_none_or(|it| it.is_object() && it["SystemdCgroup"].is_null())
            && of_runc == Some(&json!(true))
        {
            runtime["options"]["SystemdCgroup"] = json!(true);
        }
        runtime
    }

    /// The key that names the folders of registries, with the value that it has or should get.
    fn registries(
        &self,
        root: &Root,
        Installation { config, .. }: &Installation,
    ) -> Result<ContainerdKey, Failure> {
        let get = |name| self.get(IMAGES, &["registry", name]);
        let mut configs = get("configs").and_then(Value::as_object).into_iter().flatten();
        let has_tls = configs.any(|(_, it)| it.get("tls").is_some());
        if let Some(old) = get("mirrors").map(|_| "mirrors").or(has_tls.then_some("configs.*.tls"))
        {
            let advice = "containerd takes no folder of registries beside them; move them to one";
            return Err(Failure::unsupported(format!("{config} has registry.{old}, and {advice}")));
        }
        let usual = format!("{}/certs.d", path::parent(config));
        let mut folders = get("config_path").and_then(Value::as_str).unwrap_or(&usual);
        // containerd 2 can take a list for the name of one folder, and then finds nothing.
        if let Some((first, rest)) = folders.split_once(':').filter(|_| self.version > 2) {
            if let Some(other) = rest.split(':').find(|it| root.leads_to(it).is_some()) {
                return Err(Failure::unsupported(format!(
                    "containerd 2 does not always read a config_path of several folders; move {other} into {first}"
                )));
            }
            folders = first;
        }
        Ok(keys::key(IMAGES, &["registry", "config_path"], json!(folders)))
    }

    fn write(
        &self,
        plugin: &PluginName,
        all: Vec<ContainerdKey>,
        content: &mut Content,
    ) -> Result<(), Failure> {
        let assignment =
            |set: &ContainerdKey| assign(keys::path(set, self.version), set.value.clone());
        let (cri, rest): (Vec<_>, Vec<_>) = all.iter().partition(|it| keys::is_of_cri(it));
        let [cri, rest] = [cri, rest].map(|all| Vec::from_iter(all.into_iter().map(assignment)));
        match &self.destination {
            // k0s takes nothing else from a file that has keys of the CRI.
            Destination::DropIns(folder) => {
                for (ending, mut set) in
                    [("", cri), (".other", rest)].into_iter().filter(|it| !it.1.is_empty())
                {
                    set.insert(0, assign(vec!["version".into()], json!(self.version)));
                    let text = refit_edit::apply(EditFormat::Toml, None, &set, None)
                        .map_err(unfit("containerd"))?
                        .text;
                    add_file(content, format!("{folder}/refit-{plugin}{ending}.toml"), text);
                }
            }
            Destination::File(path, EditFormat::Template) => {
                if let Some(set) = rest.iter().find(|it| !it.value.iter().any(Value::is_object)) {
                    let key = set.key.join(".");
                    return Err(Failure::unsupported(format!(
                        "{path} can take only whole tables, which {key} is not"
                    )));
                }
                if !cri.is_empty() || !rest.is_empty() {
                    add_edit(content, path, EditFormat::Template, [cri, rest].concat());
                }
            }
            // The edit is added even with no keys, so that a change to the file makes the plugin
            // plan again.
            Destination::File(path, format) => {
                add_edit(content, path, *format, rest);
                add_edit(content, self.import_with_cri.as_ref().unwrap_or(path), *format, cri);
            }
        }
        Ok(())
    }
}

fn unfit(what: &str) -> impl Fn(refit_edit::EditError) -> Failure {
    move |error| Failure::new(Reason::EditFailed, format!("{what}: {error}"))
}

fn read_toml(root: &Root, path: &str) -> Result<Value, Failure> {
    let text = root.read_text(path)?.unwrap_or_default();
    let config = refit_edit::read(EditFormat::Toml, &text).map_err(unfit(path))?;
    let holds_tables =
        |it: &Value| it.as_object().is_some_and(|it| it.values().all(Value::is_object));
    if !config.get("plugins").is_none_or(holds_tables) {
        let message = format!("{path}: plugins must hold one table for each plugin");
        return Err(Failure::new(Reason::EditFailed, message));
    }
    Ok(config)
}

fn imports(config: &Value, folder: &str) -> Vec<String> {
    let typed = config["imports"].as_array().into_iter().flatten().filter_map(Value::as_str);
    typed.map(|it| if it.starts_with('/') { it.into() } else { format!("{folder}/{it}") }).collect()
}

fn matches(root: &Root, pattern: &str) -> Vec<String> {
    let (folder, pattern) = path::split(pattern);
    let mut names = root.resolve(folder).and_then(|it| root.list(&it)).unwrap_or_default();
    names.retain(|name| path::matches(pattern, name) && !name.starts_with('.'));
    names.sort();
    names.into_iter().map(|name| format!("{folder}/{name}")).collect()
}

fn assign(key: Vec<String>, value: Value) -> Assignment {
    Assignment { key, value: Some(value), ..Assignment::default() }
}

fn add_file(content: &mut Content, path: String, text: String) {
    content.files.push(PinnedFile {
        path,
        body: Body::Text(text),
        expand: false,
        mode: None,
        owner: None,
    });
}

/// The release may have an edit of its own to that file.
fn add_edit(content: &mut Content, path: &str, format: EditFormat, set: Vec<Assignment>) {
    match content.edits.iter_mut().find(|it| it.path == path) {
        Some(edit) => edit.set.extend(set),
        None => content.edits.push(Edit {
            path: path.into(),
            format,
            must_exist: false,
            expand: false,
            set,
        }),
    }
}

/// The text of a `hosts.toml`. It quotes strings as JSON, which is valid TOML too.
fn hosts_file(Registry { mirrors, ca }: &Registry) -> String {
    let ca = ca.as_ref().map(|it| format!("ca = {}\n", json!(it))).unwrap_or_default();
    let mirror = |url: &String| {
        // containerd would add a second /v2 to such a path, as Harbor's and ECR's caches have.
        let is_whole = if url.contains("/v2/") { "override_path = true\n" } else { "" };
        format!("[host.{}]\ncapabilities = [\"pull\", \"resolve\"]\n{is_whole}{ca}", json!(url))
    };
    if mirrors.is_empty() { ca.clone() } else { mirrors.iter().map(mirror).collect() }
}

/// k3s and RKE2 write the folder of registries themselves, from a file of their own.
fn rancher_keys(host: &str, Registry { mirrors, ca }: &Registry) -> Vec<Assignment> {
    let host = if host == "_default" { "*" } else { host };
    let set = |key: &[&str], value| assign(key.iter().map(|it| (*it).into()).collect(), value);
    let endpoints =
        (!mirrors.is_empty()).then(|| set(&["mirrors", host, "endpoint"], json!(mirrors)));
    let mut hosts = Vec::from_iter(mirrors.iter().filter_map(|url| url.split('/').nth(2)));
    hosts.extend(mirrors.is_empty().then_some(host));
    let trusted = hosts
        .into_iter()
        .filter_map(|it| Some(set(&["configs", it, "tls", "ca_file"], json!(ca.as_ref()?))));
    endpoints.into_iter().chain(trusted).collect()
}

#[cfg(test)]
mod tests;
