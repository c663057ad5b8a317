//! The inventory. It must hold nothing that changes by itself, such as free space or a counter, or
//! an idle fleet would keep writing snapshots.

use std::collections::BTreeMap;

use refit_api::Digest;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Leaves room under the JSON parser's depth limit, for when a collector's output is nested in a
/// diff.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inventory {
    /// By `manager/name/arch`.
    pub packages: BTreeMap<String, Package>,
    pub modules: BTreeMap<String, Module>,
    pub disks: BTreeMap<String, Disk>,
    pub interfaces: BTreeMap<String, Interface>,
    /// What each plugin's collector printed, by way of [`parse_collector_output`].
    pub plugins: BTreeMap<String, Value>,
    /// Why a collector gave nothing, by its name.
    pub errors: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Package {
    /// Where rpm has installed several versions side by side, all of them, sorted and joined by
    /// spaces.
    pub version: String,
    /// The source package, if it has another name. Security advisories use that name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

/// A loaded kernel module.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Module {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk {
    pub bytes: u64,
    pub rotational: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interface {
    pub mac: String,
    pub mtu: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
}

/// One version of one package.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Installed<'a> {
    pub manager: &'a str,
    pub name: &'a str,
    pub arch: &'a str,
    pub version: &'a str,
}

impl Inventory {
    pub fn hash(&self) -> Digest {
        Digest::of_json(self)
    }

    /// The result does not depend on the order in which packages are added.
    pub fn add_package(&mut self, installed: Installed, source: Option<&str>) {
        let Installed { manager, name, arch, version } = installed;
        let package = self.packages.entry(format!("{manager}/{name}/{arch}")).or_default();
        let mut versions: Vec<_> = package.version.split_whitespace().chain([version]).collect();
        versions.sort_unstable();
        versions.dedup();
        package.version = versions.join(" ");
        let source = source.filter(|source| *source != name).map(String::from);
        package.source = package.source.take().max(source);
    }

    pub fn installed(&self) -> impl Iterator<Item = Installed<'_>> {
        self.packages.iter().flat_map(|(key, package)| {
            let (manager, rest) = key.split_once('/').unwrap_or(("", key));
            let (name, arch) = rest.rsplit_once('/').unwrap_or((rest, ""));
            let versions = package.version.split_whitespace();
            versions.map(move |version| Installed { manager, name, arch, version })
        })
    }
}

/// Parses a collector's output into JSON that keeps its hash however often it is written and read
/// again.
pub fn parse_collector_output(output: &[u8]) -> Result<Value, String> {
    let mut value = serde_json::from_slice(output)
        .map_err(|error| format!("it must print one JSON value: {error}"))?;
    normalize(&mut value, MAX_DEPTH)?;
    Ok(value)
}

fn normalize(value: &mut Value, depth_left: usize) -> Result<(), String> {
    let deeper = |value| match depth_left.checked_sub(1) {
        Some(depth_left) => normalize(value, depth_left),
        None => Err(format!("its JSON is nested more than {MAX_DEPTH} deep")),
    };
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(deeper),
        Value::Object(fields) => fields.values_mut().try_for_each(deeper),
        // The parser can miss the last bit of a long fraction. As text, it stays what it is.
        Value::Number(number) => {
            let text = number.to_string();
            if text.parse::<serde_json::Number>().ok().as_ref() != Some(number) {
                *value = text.into();
            }
            Ok(())
        }
        _ => Ok(()),
    }
}
