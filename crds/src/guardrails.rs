//! Limits on what any release may do. The operator enforces them, and each sidecar again.

use std::{collections::BTreeMap, path::Path, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Content, Mirrors, NodeClass, PluginName, module_name, sysctl_path, sysfs_path};

/// The chart's `guardrails`, as JSON. An empty list sets no limit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Guardrails {
    /// Folders and files that releases may write or edit. A sysctl counts as its file in `/proc/sys`.
    pub allowed_paths: Vec<String>,
    /// What download URLs may start with, such as `https://example.com/tools`.
    pub allowed_origins: Vec<String>,
    pub allow_commands: bool,
    /// Cosign public keys, of which one must have signed each artifact.
    pub required_signers: Vec<String>,
    /// The only plugins that a class of node gets. A class that is not named gets any.
    pub class_plugins: BTreeMap<NodeClass, Vec<PluginName>>,
}

impl Default for Guardrails {
    fn default() -> Self {
        Self {
            allowed_paths: Vec::new(),
            allowed_origins: Vec::new(),
            allow_commands: true,
            required_signers: Vec::new(),
            class_plugins: BTreeMap::new(),
        }
    }
}

impl FromStr for Guardrails {
    type Err = serde_json::Error;

    fn from_str(json: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(json)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what}, which the chart's guardrails.{setting} does not allow")]
pub struct Forbidden {
    what: String,
    setting: &'static str,
}

fn forbid(what: impl Into<String>, setting: &'static str) -> Result<(), Forbidden> {
    Err(Forbidden { what: what.into(), setting })
}

/// The paths that a revision writes. A package can write anywhere, so it counts as `/`.
fn paths(content: &Content) -> impl Iterator<Item = String> {
    let files = content.files.iter().map(|file| file.path.clone());
    (files.chain(content.edits.iter().map(|edit| edit.path.clone())))
        .chain(content.sysctls.keys().map(|name| sysctl_path(name)))
        .chain(content.sysfs.keys().map(|name| sysfs_path(name)))
        .chain(content.modules.all().map(|name| format!("/sys/module/{}", module_name(name))))
        .chain(content.units.iter().map(|it| format!("/etc/systemd/system/{}", it.full_name())))
        .chain(content.kernel_args.first().map(|_| "/boot".into()))
        .chain(content.packages.first().map(|_| "/".into()))
}

impl Guardrails {
    /// Checks the paths, commands and URLs in every variant. Only a node can check where links
    /// lead, what an archive's folder holds, and what the variables in a URL stand for.
    pub fn check(&self, content: &Content, mirrors: &[Mirrors]) -> Result<(), Forbidden> {
        for content in content.with_variants() {
            paths(content).try_for_each(|path| self.check_path(&path))?;
            if !self.allow_commands
                && (content.runs_commands() || content.uses_host_tools() || content.reboots())
            {
                return forbid("it runs or restarts programs", "allowCommands");
            }
        }
        for mirrors in mirrors {
            let signature = mirrors.signature.as_ref();
            let mut urls = mirrors.urls.iter().chain(signature.iter().flat_map(|it| &it.urls));
            urls.try_for_each(|url| self.check_url(url))?;
            let bare = |pem: &str| pem.split_whitespace().collect::<String>();
            let is_signer =
                |key: &String| signature.is_some_and(|it| bare(&it.public_key) == bare(key));
            if !self.required_signers.is_empty() && !self.required_signers.iter().any(is_signer) {
                return forbid(
                    format!("no required signer vouches for {}", mirrors.digest),
                    "requiredSigners",
                );
            }
        }
        Ok(())
    }

    /// `path` is absolute, with no `..`.
    pub fn check_path(&self, path: &str) -> Result<(), Forbidden> {
        let allowed = &self.allowed_paths;
        let is_beneath =
            |prefix: &String| prefix.starts_with('/') && Path::new(path).starts_with(prefix);
        if allowed.is_empty() || allowed.iter().any(is_beneath) {
            return Ok(());
        }
        forbid(format!("it writes {path}"), "allowedPaths")
    }

    pub fn check_url(&self, url: &str) -> Result<(), Forbidden> {
        let location = url.split(['?', '#']).next().unwrap_or_default();
        let plain = location.to_ascii_lowercase().replace("%2e", ".").replace("%2f", "/");
        let is_beneath = |origin: &String| {
            let rest = location.strip_prefix(origin.trim_end_matches('/'));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
                && !plain.split(['/', '\\']).any(|segment| segment == "..")
        };
        if self.allowed_origins.is_empty() || self.allowed_origins.iter().any(is_beneath) {
            return Ok(());
        }
        // Whatever comes before an @ may be a password.
        let shown = location.rsplit('@').next().unwrap_or_default();
        forbid(format!("it downloads {shown}"), "allowedOrigins")
    }

    pub fn check_class(&self, class: NodeClass, plugin: &PluginName) -> Result<(), Forbidden> {
        if self.class_plugins.get(&class).is_none_or(|allowed| allowed.contains(plugin)) {
            return Ok(());
        }
        forbid(format!("it would put {plugin} on a node of class {class}"), "classPlugins")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_ends_at_a_separator() {
        let guardrails: Guardrails =
            r#"{"allowedPaths": ["/opt/cni/"], "allowedOrigins": ["https://example.com/tools"]}"#
                .parse()
                .unwrap();
        assert_eq!(guardrails.check_path("/opt/cni/bin/bridge"), Ok(()));
        assert!(guardrails.check_path("/opt/cni-other").is_err());
        assert_eq!(guardrails.check_url("https://example.com/tools/a%2Fb.tgz?from=../x"), Ok(()));
        for url in [
            "https://example.com/tools-2/a",
            "https://example.com/tools/../a",
            "https://example.com/tools/%2E%2e/a",
            "https://example.com.example.org/tools/a",
            "http://example.com/tools/a",
        ] {
            assert!(guardrails.check_url(url).is_err(), "{url}");
        }
    }

    #[test]
    fn every_kind_of_change_counts_as_a_path_and_as_a_command() {
        use serde_json::{from_value, json};
        for (content, path) in [
            (json!({"sysfs": {"kernel/mm/a": 1}}), "/sys/kernel/mm"),
            (json!({"modules": {"block": ["a-b"]}}), "/sys/module/a_b"),
            (json!({"units": [{"name": "a", "state": "Masked"}]}), "/etc/systemd/system/a.service"),
            (json!({"kernelArgs": ["a"], "disruption": "Reboot"}), "/boot"),
            (json!({"packages": [{"name": "ab"}]}), "/"),
        ] {
            let allows = |limits| {
                let guardrails: Guardrails = from_value(limits).unwrap();
                guardrails.check(&from_value(content.clone()).unwrap(), &[]).is_ok()
            };
            assert!(allows(json!({"allowedPaths": [path]})), "{content}");
            assert!(!allows(json!({"allowedPaths": ["/opt"]})), "{content}");
            assert!(!allows(json!({"allowCommands": false})), "{content}");
        }
    }

    #[test]
    fn a_mistyped_setting_is_an_error_and_not_a_missing_limit() {
        assert!(r#"{"allowedPath": ["/opt"]}"#.parse::<Guardrails>().is_err());
    }
}
