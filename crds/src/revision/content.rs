//! What a revision holds.
//!
//! The hash covers [`Content`] as serialized. A field that is added to it, or to a type in it, must
//! be left out while it has its default, or every host would reinstall on an upgrade of Refit.

use std::time::Duration;

use k8s_openapi::ByteString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Arch, Check, Containerd, Digest, Disruption, Edit, Exec, Format, Hooks, HostUnit, Labels, Mode,
    Modules, Package, PluginName, RevisionName, Service, Span, Sysctls, Sysfs, When, is_default,
};

/// The `data` of a ControllerRevision. Paths are absolute and members relative, both normalized.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Content {
    pub version: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<PinnedArtifact>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<PinnedFile>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<Edit>,
    #[serde(skip_serializing_if = "is_default")]
    pub sysctls: Sysctls,
    #[serde(skip_serializing_if = "is_default")]
    pub containerd: Containerd,
    #[serde(skip_serializing_if = "is_default")]
    pub sysfs: Sysfs,
    #[serde(skip_serializing_if = "is_default")]
    pub kernel_args: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub modules: Modules,
    #[serde(skip_serializing_if = "is_default")]
    pub packages: Vec<Package>,
    #[serde(skip_serializing_if = "is_default")]
    pub units: Vec<HostUnit>,
    #[serde(skip_serializing_if = "is_default")]
    pub hooks: Hooks,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<Service>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub restart: Vec<String>,
    pub health: HealthRules,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collector: Option<Exec>,
    #[serde(skip_serializing_if = "is_default")]
    pub disruption: Disruption,
    #[serde(skip_serializing_if = "is_default")]
    pub node_labels: Labels,
    /// The keys of the labels whose values it expands.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub used_labels: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub variants: Vec<PinnedVariant>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PinnedVariant {
    pub when: When,
    /// The complete content: the base with the variant's fields in place, and no variants.
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PinnedFile {
    pub path: String,
    pub body: Body,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expand: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    /// `user` or `user:group`, by name or number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Body {
    Text(String),
    Bytes(ByteString),
    Artifact {
        name: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        member: Option<String>,
    },
    /// The key of the content in [`Secrets::files`](crate::Secrets::files). It is salted, so it gives nothing away.
    Secret(Digest),
    Link(String),
}

/// An artifact known by its digests alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PinnedArtifact {
    pub name: String,
    pub format: Format,
    pub strip_components: u32,
    pub builds: Vec<Build>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Build {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arch: Option<Arch>,
    pub digest: Digest,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthRules {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
    pub timeout: Span,
    pub stable_for: Span,
    pub interval: Span,
}

/// Names a stored revision, and pins its content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RevisionRef {
    /// The ControllerRevision, in Refit's namespace.
    pub name: RevisionName,
    /// The hash that its content must have.
    pub hash: Digest,
    /// The plugin's version in it.
    #[schemars(length(max = 128))]
    pub version: String,
}

/// How long a node may take to come back from a reboot that it announced.
pub const REBOOT_ALLOWANCE: Duration = Duration::from_mins(15);
/// How long the restart of one unit may take.
pub const RESTART_ALLOWANCE: Duration = Duration::from_secs(90);
/// How long a package manager may take, with the wait for its lock.
pub const PACKAGE_ALLOWANCE: Duration = Duration::from_mins(15);

impl Content {
    pub fn hash(&self) -> Digest {
        Digest::of_json(self)
    }

    pub fn reference(&self, plugin: &PluginName) -> RevisionRef {
        let hash = self.hash();
        let name = format!("{plugin}-{}", hash.short()).into();
        RevisionRef { name, hash, version: self.version.clone() }
    }

    /// The content of this variant, or the base if `index` is `None`. `None` if there is no such
    /// variant.
    pub fn variant(&self, index: Option<u32>) -> Option<&Self> {
        index.map_or(Some(self), |index| Some(&self.variants.get(index as usize)?.content))
    }

    pub fn with_variants(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.variants.iter().map(|variant| &variant.content))
    }

    /// Whether it would change nothing on a host, as a base may when only variants have content.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
            && self.edits.is_empty()
            && !self.changes_kernel()
            && self.packages.is_empty()
            && self.units.is_empty()
            && self.containerd.is_empty()
            && self.services.is_empty()
            && self.hooks.all().next().is_none()
            && self.collector.is_none()
    }

    pub fn runs_commands(&self) -> bool {
        !self.services.is_empty()
            || self.hooks.all().next().is_some()
            || self.collector.is_some()
            || self.health.checks.iter().any(|check| check.exec.is_some())
    }

    pub fn changes_kernel(&self) -> bool {
        !self.sysctls.is_empty()
            || !self.sysfs.is_empty()
            || !self.kernel_args.is_empty()
            || self.modules.all().next().is_some()
    }

    /// Whether it needs one of the host's own programs, and so the host's root.
    pub fn uses_host_tools(&self) -> bool {
        !self.packages.is_empty() || self.modules.all().next().is_some() || self.needs_systemd()
    }

    pub fn needs_systemd(&self) -> bool {
        self.restarts() > 0
            || !self.units.is_empty()
            || !self.sysfs.is_empty()
            || self.health.checks.iter().any(|check| check.unit.is_some())
    }

    /// How many of other people's units it may restart.
    pub fn restarts(&self) -> usize {
        self.restart.len() + usize::from(!self.containerd.is_empty())
    }

    pub fn has_image(&self) -> bool {
        self.artifacts.iter().any(|it| it.format == Format::Image)
    }

    pub fn reboots(&self) -> bool {
        self.disruption == Disruption::Reboot
    }

    /// The longest that a node may take from its claim to a verdict, not counting an undo.
    pub fn allowance(&self) -> Duration {
        let hooks: Duration = self.hooks.all().map(|hook| hook.timeout.duration()).sum();
        let reboot = if self.reboots() { REBOOT_ALLOWANCE } else { Duration::ZERO };
        let restarts = RESTART_ALLOWANCE * (self.restarts() + self.units.len()) as u32;
        hooks
            + PACKAGE_ALLOWANCE * (!self.packages.is_empty()).into()
            + restarts
            + reboot
            + self.health.timeout.duration()
            + self.health.stable_for.duration()
    }
}

impl PinnedArtifact {
    /// The build for this architecture, else the one for any.
    pub fn digest_for(&self, arch: Arch) -> Option<&Digest> {
        let build = |arch| self.builds.iter().find(|build| build.arch == arch);
        build(Some(arch)).or_else(|| build(None)).map(|build| &build.digest)
    }
}
