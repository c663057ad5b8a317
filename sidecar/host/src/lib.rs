//! The host side of the sidecar: probe, fetch, transaction, services and health.
//!
//! [`Host`] is the way in. It knows no API server, and only [`Host::prepare`] and
//! [`Host::stage`] download anything.

mod account;
mod activation;
mod artifact;
mod attributes;
mod change;
mod config;
mod containerd;
mod drift;
mod failure;
mod fault;
mod health;
mod host;
mod inventory;
mod kept_off;
mod package;
mod package_manager;
mod parallel;
mod prepare;
mod probe;
mod process;
mod record;
mod recovery;
mod redaction;
mod request;
mod rescue;
mod resource;
mod root;
mod site;
mod state;
mod supervisor;
mod systemd;
mod transaction;
mod undo;

pub use artifact::{Downloads, Excerpt, Holder, Holders, News, Progress, Throttle};
pub use config::{Config, Executor};
pub use failure::Failure;
pub use health::{Installed, Lapse, Plugins};
pub use host::Host;
pub use prepare::Prepared;
pub use probe::Probe;
pub use request::Request;
pub use state::OpenError;
pub use transaction::Changes;

/// Call this first in `main`, before any thread starts. Commands are started, and a host rescues
/// itself, through a copy of the running executable, and in such a copy this never returns.
pub fn run_shim_if_asked() {
    let argv0 = std::path::PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let result = match argv0.file_name().and_then(|name| name.to_str()) {
        Some(process::shim::NAME) => process::shim::run(),
        // The rescue's units pass the state folder's path first. A person passes a subcommand.
        Some(rescue::timer::NAME) => match Vec::from_iter(std::env::args().skip(1)) {
            arguments if arguments.first().is_some_and(|it| it.starts_with('/')) => {
                rescue::program::run(arguments)
            }
            arguments => rescue::cli::run(&arguments),
        },
        _ => return,
    };
    let result = result.inspect_err(|error| eprintln!("{}: {error}", argv0.display()));
    std::process::exit(result.is_err().into());
}
