//! Both ends of one sync: what the node sends, and what the operator does with it.

use jiff::Timestamp;
use refit_api::{Digest, InventoryAnswer, InventoryKind, NodeName};

use crate::{Error, Header, Inventory, Snapshot, diff::Diff, packing};

/// The smallest answer that brings a snapshot with the hash `base` up to `current`. `remembered` is
/// the inventory that the node last answered with.
pub fn answer(
    current: &Inventory,
    remembered: Option<&Inventory>,
    base: Option<&Digest>,
) -> Result<InventoryAnswer, Error> {
    let hash = current.hash();
    if base == Some(&hash) {
        return Ok(InventoryAnswer { kind: InventoryKind::NoChange, hash, data: String::new() });
    }
    // Pack the full inventory even if a diff is sent. If that is too large this fails, so diffs
    // never grow a snapshot that a full sync could not repair.
    let full = packing::to_text(current)?;
    let diff = remembered
        .filter(|remembered| base == Some(&remembered.hash()))
        .and_then(|remembered| packing::to_text(&Diff::between(remembered, current)).ok());
    Ok(match diff.filter(|diff| diff.len() < full.len()) {
        Some(data) => InventoryAnswer { kind: InventoryKind::Diff, hash, data },
        None => InventoryAnswer { kind: InventoryKind::Full, hash, data: full },
    })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Write this, if the stored snapshot is still the one that was judged against.
    Store(Box<Snapshot>),
    /// The snapshot already has this inventory.
    Current,
    /// The snapshot comes from a later answer.
    Stale,
    /// Only a full sync can help.
    Resync(Error),
}

/// What to do with an answer that `node` gave at `taken_at`.
pub fn judge(
    stored: Option<&Snapshot>,
    node: &NodeName,
    answer: &InventoryAnswer,
    taken_at: Timestamp,
) -> Verdict {
    let header = stored.map(|snapshot| &snapshot.header);
    if header.is_some_and(|header| header.hash == answer.hash) {
        return Verdict::Current;
    }
    if header.is_some_and(|header| header.taken_at > taken_at) {
        return Verdict::Stale;
    }
    match rebuild(stored, answer) {
        Ok(inventory) => {
            let version = header.map_or(1, |header| header.version.saturating_add(1));
            let header =
                Header { node: node.clone(), version, hash: answer.hash.clone(), taken_at };
            Verdict::Store(Snapshot { header, inventory }.into())
        }
        Err(error) => Verdict::Resync(error),
    }
}

/// A diff need not name its base: the hash of the outcome shows whether it fitted this snapshot.
fn rebuild(stored: Option<&Snapshot>, answer: &InventoryAnswer) -> Result<Inventory, Error> {
    let (inventory, flaw) = match (answer.kind, stored) {
        (InventoryKind::Full, _) => (packing::from_text(&answer.data)?, Error::WrongHash),
        (InventoryKind::Diff, Some(base)) => {
            (packing::from_text::<Diff>(&answer.data)?.apply(&base.inventory), Error::BrokenChain)
        }
        (InventoryKind::Diff, None) | (InventoryKind::NoChange, _) => {
            return Err(Error::BrokenChain);
        }
    };
    (inventory.hash() == answer.hash).then_some(inventory).ok_or(flaw)
}
