//! Edits: changes to single keys in files that a release does not own.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::content::HostPath;
use crate::is_default;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Edit {
    /// The absolute path of the file. With a * in its last part, it is the first match by name.
    #[schemars(with = "HostPath")]
    pub path: String,
    /// The file's syntax. env is KEY=VALUE lines, and lines is a first word and the rest of its line.
    pub format: EditFormat,
    /// Fails the change where the file is missing. Otherwise the file is made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub must_exist: bool,
    /// Expands variables in the strings of value, add and flags.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expand: bool,
    /// The keys to set. Everything else in the file stays as it is, comments included.
    #[schemars(length(min = 1, max = 64))]
    pub set: Vec<Assignment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EditFormat {
    Toml,
    Yaml,
    Json,
    Env,
    Lines,
    Ini,
    /// Only on a node: the TOML that follows the last action of a Go template.
    #[schemars(skip)]
    Template,
}

/// A key, with one of value, literal, add and flags.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Assignment {
    /// The path to the key, one name for each level. A name may contain dots.
    #[schemars(length(min = 1, max = 16), inner(length(max = 256)))]
    pub key: Vec<String>,
    /// Makes the value one entry of the list at key: the one whose fields have these values.
    #[serde(default, rename = "match", skip_serializing_if = "Option::is_none")]
    #[schemars(extend("maxProperties" = 4, "additionalProperties" = {"type": "string", "maxLength": 256}))]
    pub entry: Option<BTreeMap<String, String>>,
    /// The value: any JSON. A number keeps the type that the file has for it.
    #[serde(default, deserialize_with = "even_null", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Value", extend("x-kubernetes-preserve-unknown-fields" = true))]
    pub value: Option<Value>,
    /// The value on one line in the file's own syntax, such as "1.0". It is written as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub literal: Option<String>,
    /// A string, number or boolean to have in the list at key, beside its other entries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Value", extend("x-kubernetes-preserve-unknown-fields" = true))]
    pub add: Option<Value>,
    /// In an env file: flags such as --max-pods=200, to merge with those that the variable has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 32),
        inner(length(max = 1024), pattern("^--?[A-Za-z0-9][A-Za-z0-9_.-]*(=[^\\s'\"`]*)?$"))
    )]
    pub flags: Vec<String>,
}

/// Keeps an explicit null as a value, where serde would read it as a missing one.
fn even_null<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(from).map(Some)
}

impl Assignment {
    /// Whether one could change what the other sets, so that they cannot have two owners.
    pub fn overlaps(&self, other: &Self) -> bool {
        let is_nested = self.key.starts_with(&other.key) || other.key.starts_with(&self.key);
        if !self.flags.is_empty() && !other.flags.is_empty() {
            let is_shared =
                |ours: &String| other.flags.iter().any(|it| flag_name(it) == flag_name(ours));
            return is_nested && self.flags.iter().any(is_shared);
        }
        is_nested && (self.key != other.key || self.selects(other) || other.selects(self))
    }

    /// Whether this assignment's `match` or `add` selects what the other puts at the same key.
    pub(super) fn selects(&self, other: &Self) -> bool {
        let value = other.value.as_ref().unwrap_or(&Value::Null);
        self.entry.iter().all(|fields| has_fields(value, fields))
            && (self.add.is_none() || self.add == other.add)
    }
}

/// A flag's name with its leading dashes. Underscores become dashes, as in Kubernetes' programs.
pub fn flag_name(flag: &str) -> String {
    flag.split(['=', ' ', '\t']).next().unwrap_or(flag).replace('_', "-")
}

/// Whether `match` selects a list's entry. Its values are text, which also fits a number or boolean.
pub fn has_fields(entry: &Value, fields: &BTreeMap<String, String>) -> bool {
    fields.iter().all(|(field, wanted)| match &entry[field] {
        Value::String(text) => text == wanted,
        found @ (Value::Number(_) | Value::Bool(_)) => {
            wanted.parse::<Value>().is_ok_and(|it| it == *found)
        }
        _ => false,
    })
}
