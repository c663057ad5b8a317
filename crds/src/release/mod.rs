//! PluginRelease: what a user wants on the hosts, and how carefully to get there.

mod calendar;
mod containerd;
mod content;
mod controls;
mod edit;
mod format;
mod gates;
mod health;
mod history;
mod host;
mod invalid;
mod ledger;
mod migration;
mod portable;
mod rollout;
mod spec;
mod status;
mod system;
mod validate;
mod variant;
mod workloads;

pub use self::{
    calendar::Calendar, containerd::*, content::*, controls::*, edit::*, format::*, gates::*,
    health::*, history::*, host::*, invalid::InvalidSpec, ledger::*, rollout::*, spec::*,
    status::*, system::*, variant::*, workloads::*,
};
