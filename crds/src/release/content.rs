//! The parts of a release that reach the host: artifacts, files and services.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Arch, Digest, Mode, Setting, is_default, wire::schema};

const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
const ACCOUNT: &str = "^[A-Za-z0-9_][A-Za-z0-9_.-]*(:[A-Za-z0-9_][A-Za-z0-9_.-]*)?$";

/// The schema of a path on the host.
pub(super) struct HostPath;

schema!(HostPath, {
    "type": "string",
    "maxLength": 1024,
    "x-kubernetes-validations": [{
        "rule": "self.matches('^/.*[^/]') && !self.matches('/[.][.](/|$)')",
        "message": "must be an absolute path below /, with no ..",
    }],
});

/// The schema of a systemd unit's name, which can be neither an option nor a pattern.
pub(super) struct UnitName;

schema!(UnitName, { "type": "string", "maxLength": 255, "pattern": r"^[A-Za-z0-9_][A-Za-z0-9:_.@\\-]*$" });

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.sources) != has(self.image)",
    "message": "an artifact needs exactly one of sources and image",
}]))]
pub struct Artifact {
    /// The name that files refer to.
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub name: String,
    /// How to unpack it, where the URL does not tell. A compressed file is one file in gzip, bzip2,
    /// xz or zstd. An archive is a zip, or a tar that is plain or compressed in those ways.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<Format>,
    /// How many leading folders to drop from each member's name, as tar does.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 32))]
    pub strip_components: u32,
    /// Where to get it, one source for each architecture.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 8))]
    pub sources: Vec<Source>,
    /// In place of sources: a container image as NAME:TAG@sha256:HEX, whose members are paths in it.
    /// One digest serves every architecture. kubectl refit pin fills it in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('@sha(256|512):[0-9a-fA-F]+$')",
        "message": "must end in @sha256:HEX; kubectl refit pin fills that in",
    }]))]
    pub image: Option<String>,
    /// Credentials for the download. Changing them makes no new revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auth: Option<Auth>,
    /// Who must have signed it, with cosign sign-blob, or for an image with cosign sign.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<Signer>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Auth {
    /// A Secret in Refit's namespace. Its username and password, or its token, go only to the host
    /// of each source's first URL; a .dockerconfigjson, to the hosts that it names. Its ca.crt is
    /// trusted for the download.
    #[schemars(length(min = 1, max = 253))]
    pub secret: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Signer {
    /// The content of cosign.pub.
    #[schemars(length(max = 2048), pattern("BEGIN PUBLIC KEY"))]
    pub public_key: String,
    /// What to add to a source's URL to get its signature, detached or in a bundle.
    #[serde(default = "default_suffix")]
    #[schemars(length(min = 1, max = 64))]
    pub suffix: String,
}

fn default_suffix() -> String {
    ".sig".into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Raw,
    Archive,
    Compressed,
    /// Used only in a stored revision. A spec sets `image` instead.
    #[schemars(skip)]
    Image,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Source {
    /// The architecture that this source is for. Leave it out for any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arch: Option<Arch>,
    /// A URL, then its mirrors: http://, https:// or oci://REGISTRY/REPOSITORY. Changing them makes no new revision.
    #[schemars(length(min = 1, max = 8), inner(length(max = 2048), pattern("^(https?|oci)://")))]
    pub urls: Vec<String>,
    /// The download's digest: sha256:HEX or sha512:HEX. For oci:// it is the file's, as a layer.
    pub digest: Digest,
    /// The signature or bundle itself, or its URL, where it is not beside the download.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 16_384))]
    pub signature: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.content), has(self.from), has(self.link)].exists_one(given, given)",
    "message": "a file needs exactly one of content, from and link",
}]))]
pub struct File {
    /// The absolute path on the host. Missing folders are made.
    #[schemars(with = "HostPath")]
    pub path: String,
    /// The file's text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 524_288))]
    pub content: Option<String>,
    /// The artifact, ConfigMap or Secret to take it from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<FileSource>,
    /// Expands variables in its content, or in the text of its ConfigMap.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expand: bool,
    /// Makes it a symbolic link to this target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub link: Option<String>,
    /// Permissions, such as "0755". The default is the archive member's own, "0600" for a Secret's
    /// content, and else "0644".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    /// USER or USER:GROUP on the host, by name or number. The default is the sidecar's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128), pattern(ACCOUNT))]
    pub owner: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "[has(self.artifact), has(self.configMap), has(self.secret)].exists_one(given, given)",
        "message": "needs exactly one of artifact, configMap and secret",
    },
    {
        "rule": "has(self.artifact) ? !has(self.key) : has(self.key) && !has(self.member)",
        "message": "a configMap or secret needs a key, and only an artifact takes a member",
    },
]))]
pub struct FileSource {
    /// The name of one of the release's artifacts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub artifact: Option<String>,
    /// A ConfigMap in Refit's namespace. A change to its content is a new revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub config_map: Option<String>,
    /// A Secret in Refit's namespace. A change to its content is a new revision. The content is
    /// sealed to each node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub secret: Option<String>,
    /// The key in the ConfigMap or Secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub key: Option<String>,
    /// A file or folder in the archive or image, after stripComponents. Leave it out for all of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub member: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Service {
    /// The service's name, unique in the release.
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub name: String,
    /// The program and its arguments, run with no shell. Variables are expanded.
    #[schemars(length(min = 1, max = 128), inner(length(max = 16_384)))]
    pub command: Vec<String>,
    /// The service's environment. It inherits nothing from the sidecar.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub env: Vec<EnvVar>,
    /// USER or USER:GROUP on the host to run as, by name or number. The default is root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128), pattern(ACCOUNT))]
    pub user: Option<String>,
    /// Limits on what the service may use. They need systemd.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: Limits,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    /// Memory, such as 256Mi or 1Gi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16), pattern("^[1-9][0-9]*[KMGT]i$"))]
    pub memory: Option<String>,
    /// Processor time, in cores or thousandths of one: 2 or 500m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[1-9][0-9]{0,5}m?$"), extend("minimum" = 1, "maximum" = 4096))]
    pub cpu: Option<Setting>,
    /// Open files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1_073_741_816))]
    pub open_files: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EnvVar {
    /// The variable's name.
    #[schemars(length(max = 256), pattern("^[A-Za-z_][A-Za-z0-9_]*$"))]
    pub name: String,
    /// Its value. Variables are expanded.
    #[serde(default)]
    #[schemars(length(max = 16_384))]
    pub value: String,
}
