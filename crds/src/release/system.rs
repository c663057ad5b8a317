//! What a release asks of the host's operating system: packages, modules, units and the kernel.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::content::UnitName;
use crate::{Setting, System, display_as_variant, is_default, wire::schema};

/// The schemas of names that are safe as arguments: none can pass for an option, a pattern or a
/// path.
pub(super) struct KernelArg;
struct ModuleName;
struct PackageName;

schema!(KernelArg, { "type": "string", "maxLength": 256, "pattern": "^[A-Za-z0-9_][A-Za-z0-9_.,:=/@+!^-]*$" });
schema!(ModuleName, { "type": "string", "maxLength": 64, "pattern": "^[A-Za-z0-9_][A-Za-z0-9_-]*$" });
schema!(PackageName, { "type": "string", "maxLength": 128, "pattern": "^[A-Za-z0-9][A-Za-z0-9_.+-]*[A-Za-z0-9+]$" });

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.artifact) ? !has(self.name) && !has(self.names) && !has(self.version) : has(self.name)",
    "message": "a package needs either a name or an artifact, and only a name takes names and version",
}]))]
pub struct Package {
    /// Its name in the host's own repositories.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<PackageName>")]
    pub name: Option<String>,
    /// Its name on other distributions, by the ID or ID_LIKE in their os-release.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "BTreeMap<String, PackageName>", extend("maxProperties" = 16))]
    pub names: BTreeMap<String, String>,
    /// The version, as the package manager prints it. Without one, any that is installed will do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128), pattern("^[0-9][A-Za-z0-9_.+:~^-]*$"))]
    pub version: Option<String>,
    /// In place of a name: one of the release's artifacts, which is a .deb or an .rpm.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub artifact: Option<String>,
    /// Accepts that it, or what it needs, replaces a version that can no longer be downloaded.
    /// No undo then brings that version back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_irreversible: bool,
}

impl Package {
    /// The package's name on this distribution. `None` if it is an artifact.
    pub fn name_on(&self, system: &System) -> Option<&str> {
        let mut families = [&system.os].into_iter().chain(&system.os_like);
        families.find_map(|os| self.names.get(os)).or(self.name.as_ref()).map(String::as_str)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Modules {
    /// Loaded now and at each boot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<ModuleName>", length(max = 64))]
    pub load: Vec<String>,
    /// Unloaded, and kept from loading. One that is in use needs disruption: Reboot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<ModuleName>", length(max = 64))]
    pub block: Vec<String>,
}

impl Modules {
    pub fn all(&self) -> impl Iterator<Item = &String> {
        self.load.iter().chain(&self.block)
    }
}

/// A module's name as the kernel spells it, with underscores in place of dashes.
pub fn module_name(typed: &str) -> String {
    typed.replace('-', "_")
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HostUnit {
    /// The unit's name, such as iscsid.service.
    #[schemars(with = "UnitName")]
    pub name: String,
    /// Enabled also starts it. Disabled and Masked also stop it.
    pub state: UnitState,
}

impl HostUnit {
    /// The name with its type. Where it has none, that is `.service`, as systemd assumes.
    pub fn full_name(&self) -> String {
        const TYPES: &str = "service socket target timer path mount automount swap slice";
        match self.name.rsplit_once('.') {
            Some((_, ending)) if TYPES.split(' ').any(|it| it == ending) => self.name.clone(),
            _ => format!("{}.service", self.name),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UnitState {
    Enabled,
    Disabled,
    Masked,
}

display_as_variant!(UnitState);

/// Kernel parameters by name, such as `net.core.somaxconn`.
pub type Sysctls = BTreeMap<String, Setting>;

/// The file behind a sysctl. As for `sysctl`, dots and slashes trade places unless a slash comes
/// first, so that the name of an interface can have a dot in it.
pub fn sysctl_path(name: &str) -> String {
    let is_dotted = name.chars().find(|c| matches!(c, '.' | '/')) == Some('.');
    let swap = |c| match c {
        '.' if is_dotted => '/',
        '/' if is_dotted => '.',
        c => c,
    };
    format!("/proc/sys/{}", name.chars().map(swap).collect::<String>())
}

/// Values by their paths beneath `/sys`.
pub type Sysfs = BTreeMap<String, Setting>;

/// The absolute path of a `sysfs` key, which may be written with or without `/sys/`.
pub fn sysfs_path(name: &str) -> String {
    format!("/sys/{}", name.strip_prefix("/sys/").unwrap_or(name))
}
