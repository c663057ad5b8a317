//! Puts a made-up kernel, hardware and root folder into the samples, in place of those of whoever takes them.
//!
//! No signature covers them, and the inventory's hash is derived anew.

use std::fs;

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use refit_api::INVENTORY_LABEL;
use refit_inventory::{Inventory, Snapshot};
use serde_json::{Value, from_value, json};

use super::FLEET;
use crate::local::Node;

/// A made-up inventory with every field set, which no real machine would have.
fn inventory() -> Result<Inventory> {
    Ok(from_value(json!({
        "packages": {"dpkg/libtool1/amd64": {"version": "1.0-1", "source": "tool"}},
        "modules": {"tool": {"version": "1.0"}},
        "disks": {"sda": {"bytes": 1 << 30, "rotational": true, "model": "Disk"}},
        "interfaces": {"eth0": {"mac": "00:00:5e:00:53:01", "mtu": 1500, "driver": "tool"}},
        "plugins": {FLEET: {"cards": 2}},
        "errors": {"rpm": "exited with status 1"},
    }))?)
}

pub(super) fn object(object: &mut Value) -> Result<()> {
    let inventory = inventory()?;
    if object["kind"] == "NodeCapability" {
        object["status"]["system"]["kernel"] = json!("6.1.0");
        object["status"]["inventory"] = json!(inventory.hash());
    } else if object["metadata"]["labels"][INVENTORY_LABEL].is_string() {
        let mut map: ConfigMap = from_value(object.take())?;
        let mut header = Snapshot::try_from(&map)?.header;
        header.hash = inventory.hash();
        Snapshot { header, inventory }.write_to(&mut map)?;
        *object = json!(map);
    }
    Ok(())
}

pub(super) fn state_folder(node: &Node) -> Result<()> {
    // The path is safe to replace, since a sidecar writes its real root there at each start.
    let started_with = node.state.join("node.json");
    let mut said: Value = serde_json::from_slice(&fs::read(&started_with)?)?;
    said["confined_to"] = json!("/sample");
    fs::write(started_with, said.to_string())?;
    Ok(fs::write(node.state.join("inventory.json"), serde_json::to_vec(&inventory()?)?)?)
}
