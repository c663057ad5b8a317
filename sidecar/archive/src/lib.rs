//! Reads tar and zip archives within limits, and says which member goes where. It writes nothing.

mod error;
mod item;
mod layers;
mod limits;
mod listing;
mod members;
pub mod path;
mod read;
mod select;
mod sparse;

pub use error::{Error, size};
pub use item::Item;
pub use layers::Layers;
pub use limits::Tally;
pub use listing::{Data, Entry, Listing};
pub use members::files;
pub use read::{DEFAULT_MODE, corrupt, decompress, read};
pub use select::{Selection, Wish};
