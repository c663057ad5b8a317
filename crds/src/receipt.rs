//! A node's signed answer to a task.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, RevisionName, is_default};

pub const MAX_CHANGES: usize = 32;
const MAX_CHANGE_LENGTH: usize = 256;
/// In base64. The rest of a task fits beside it in one object.
pub const MAX_INVENTORY_LENGTH: usize = 900_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    /// The revision that the host had before, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<RevisionName>,
    /// The revision that it has now, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<RevisionName>,
    /// What was added (+), changed (~) or removed (-), or for Verify what had drifted. It names
    /// paths, keys and units, and never their content. A last line counts what did not fit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_CHANGES), inner(length(max = MAX_CHANGE_LENGTH)))]
    pub changes: Vec<String>,
    /// The answer to an Inventory task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inventory: Option<InventoryAnswer>,
    /// The node had run this task before, and this is its first answer again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub duplicate: bool,
    /// The nonce of the dispatch, so that the receipt fits no other task.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub nonce: String,
    /// The hash of the task's result and of the rest of this receipt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payload_hash: Option<Digest>,
    /// The node's Ed25519 signature over its system UUID, the task's name, the nonce, finishedAt
    /// and the payload hash, in base64.
    #[serde(default)]
    #[schemars(length(max = 128))]
    pub signature: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct InventoryAnswer {
    /// NoChange, a Diff from the inventoryBase of the dispatch, or the Full inventory.
    pub kind: InventoryKind,
    /// The hash of the node's inventory.
    pub hash: Digest,
    /// The diff or the inventory: compressed JSON, in base64.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MAX_INVENTORY_LENGTH))]
    pub data: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum InventoryKind {
    NoChange,
    Diff,
    Full,
}

/// Fits `lines` into a receipt. The last counts those that were left out, here or in an earlier cut.
pub fn bound_changes(mut lines: impl Iterator<Item = String>) -> Vec<String> {
    let count = |line: &str| line.strip_prefix("and ")?.strip_suffix(" more")?.parse().ok();
    let mut changes: Vec<_> = lines.by_ref().take(MAX_CHANGES).collect();
    let more: usize = lines.map(|line| count(&line).unwrap_or(1)).sum();
    if let (1.., Some(last)) = (more, changes.last_mut()) {
        *last = format!("and {} more", more + count(last).unwrap_or(1));
    }
    for line in &mut changes {
        *line = line.replace(char::is_control, " ");
        line.truncate(line.floor_char_boundary(MAX_CHANGE_LENGTH));
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_line_counts_what_did_not_fit() {
        let lines = |count| bound_changes(std::iter::repeat_n("é".repeat(200), count));
        assert_eq!(lines(MAX_CHANGES), vec!["é".repeat(128); MAX_CHANGES]);
        let cut = lines(MAX_CHANGES + 1);
        assert_eq!(cut[MAX_CHANGES - 1..], ["and 2 more"]);
        let both = bound_changes([cut.clone(), cut].into_iter().flatten());
        assert_eq!(both[MAX_CHANGES - 1..], ["and 35 more"]);
    }
}
