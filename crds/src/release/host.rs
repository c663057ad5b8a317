//! What happens on a host around a change: hooks, and a drain or a reboot.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::EnvVar;
use crate::{Span, display_as_variant};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Hooks {
    /// Runs once the files and edits are in place, before anything is started or restarted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validate: Option<Hook>,
    /// Runs after validate. It runs again after an undo or a removal, so that it can act on the
    /// restored files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after_apply: Option<Hook>,
    /// Runs before the plugin is removed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before_remove: Option<Hook>,
}

impl Hooks {
    pub fn all(&self) -> impl Iterator<Item = &Hook> {
        [&self.validate, &self.after_apply, &self.before_remove].into_iter().flatten()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Hook {
    /// The program and its arguments, run with no shell. Variables are expanded.
    #[schemars(length(min = 1, max = 128), inner(length(max = 16_384)))]
    pub command: Vec<String>,
    /// Its environment.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub env: Vec<EnvVar>,
    /// How long it may take, before it is killed and counts as failed.
    #[serde(default = "default_hook_timeout")]
    pub timeout: Span,
}

fn default_hook_timeout() -> Span {
    Span::seconds(120)
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Disruption {
    #[default]
    None,
    Drain,
    Reboot,
}

display_as_variant!(Disruption);
