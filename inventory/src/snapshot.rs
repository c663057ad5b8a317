//! A node's stored inventory, as a ConfigMap whose metadata says enough to sync against.

use std::{fmt::Display, str::FromStr};

use jiff::Timestamp;
use k8s_openapi::{
    ByteString, api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use refit_api::{Digest, INVENTORY_LABEL, NodeName};

use crate::{Error, Inventory, packing};

const KEY: &str = "inventory.json.gz";
// Annotations, since a label's value is too short for a node's name or a hash.
const NODE: &str = "refit.dev/node";
const VERSION: &str = "refit.dev/version";
const HASH: &str = "refit.dev/hash";
const TAKEN_AT: &str = "refit.dev/taken-at";
const MAX_NAME: usize = 253;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub header: Header,
    pub inventory: Inventory,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub node: NodeName,
    /// Rises by one with each change.
    pub version: u64,
    pub hash: Digest,
    /// When the node gave the answer that this came from.
    pub taken_at: Timestamp,
}

impl Snapshot {
    /// The name of a node's ConfigMap.
    pub fn name(node: &NodeName) -> String {
        let name = format!("inventory-{node}");
        if name.len() <= MAX_NAME {
            return name;
        }
        // The dot keeps this from colliding with any `inventory-<node>`.
        format!("inventory.{}", Digest::sha256(node.as_bytes()).hex())
    }

    /// Puts the snapshot into `map`, and leaves its resourceVersion and what others have added.
    pub fn write_to(&self, map: &mut ConfigMap) -> Result<(), Error> {
        let Header { node, version, hash, taken_at } = &self.header;
        let content = ByteString(packing::to_gzip(&self.inventory)?);
        let fields: [(_, &dyn Display); _] =
            [(NODE, node), (VERSION, version), (HASH, hash), (TAKEN_AT, taken_at)];
        let fields = fields.map(|(key, value)| (key.into(), value.to_string()));
        map.metadata.name = Some(Self::name(node));
        map.metadata.labels.get_or_insert_default().insert(INVENTORY_LABEL.into(), "true".into());
        map.metadata.annotations.get_or_insert_default().extend(fields);
        map.binary_data.get_or_insert_default().insert(KEY.into(), content);
        Ok(())
    }
}

impl TryFrom<&ObjectMeta> for Header {
    type Error = Error;

    fn try_from(metadata: &ObjectMeta) -> Result<Self, Error> {
        fn field<T: FromStr>(metadata: &ObjectMeta, key: &str) -> Result<T, Error> {
            let value = metadata.annotations.as_ref().and_then(|it| it.get(key)?.parse().ok());
            value.ok_or_else(|| Error::unreadable(format!("{key} is missing or malformed")))
        }
        let node = NodeName::from(field::<String>(metadata, NODE)?);
        if metadata.name != Some(Snapshot::name(&node)) {
            return Err(Error::unreadable(format!("it is a copy of the snapshot of {node}")));
        }
        Ok(Self {
            node,
            version: field(metadata, VERSION)?,
            hash: field(metadata, HASH)?,
            taken_at: field(metadata, TAKEN_AT)?,
        })
    }
}

impl TryFrom<&ConfigMap> for Snapshot {
    type Error = Error;

    fn try_from(map: &ConfigMap) -> Result<Self, Error> {
        let header = Header::try_from(&map.metadata)?;
        let content = map.binary_data.as_ref().and_then(|data| data.get(KEY));
        let content = content.ok_or_else(|| Error::unreadable(format!("{KEY} is missing")))?;
        let inventory: Inventory = packing::from_gzip(&content.0)?;
        (inventory.hash() == header.hash)
            .then_some(Self { header, inventory })
            .ok_or(Error::WrongHash)
    }
}
