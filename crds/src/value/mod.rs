//! The small values that fields are made of. Each is parsed once, when an object is read.

mod amount;
mod arch;
mod digest;
mod error;
mod image;
mod message;
mod mode;
mod name;
mod selector;
mod setting;
mod span;
mod variables;
mod version;
mod zone;

pub use amount::{Amount, Percent};
pub use arch::Arch;
pub use digest::{Algorithm, Digest};
pub use error::BadValue;
pub use image::ImageName;
pub use message::Message;
pub use mode::Mode;
pub use name::{NodeName, PluginName, RevisionName, TaskName};
pub use selector::{Labels, Requirement, Selector, SelectorOperator};
pub use setting::Setting;
pub use span::Span;
pub use variables::{Variables, expand, variables_in};
pub use version::VersionRange;
pub use zone::Zone;
