//! NodeCapability: the one object that a sidecar watches. The operator writes its spec.

mod sharing;
mod spec;
mod status;
mod system;

pub use self::{sharing::*, spec::*, status::*, system::*};
