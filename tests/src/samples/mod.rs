//! What each version of Refit left in etcd, on two nodes' disks and on the wire.

mod disguise;
mod folder;
pub mod packets;
mod take;

pub use self::{
    folder::{BUSY, FLEET, IDLE, ORIGINALS, PENDING, Samples},
    take::take,
};
