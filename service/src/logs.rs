//! Logs, as JSON lines on standard output.

use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

#[derive(Clone, Debug, clap::Args)]
pub struct LogOptions {
    /// The least severe level to log: error, warn, info, debug or trace
    #[arg(long, env = "REFIT_LOG_LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

impl LogOptions {
    /// Call it once, before anything logs.
    pub fn init(&self) {
        // Below a warning, libraries print whole requests, and with them credentials.
        let libraries = self.log_level.min(Level::WARN.into());
        let filter = Targets::new()
            .with_default(libraries)
            // kube's warning about an answer that does not parse quotes the answer, Secrets
            // included.
            .with_target("kube_client::client", libraries.min(Level::ERROR.into()))
            .with_target("refit", self.log_level);
        let lines = fmt::layer().json().flatten_event(true).with_span_list(false);
        tracing_subscriber::registry().with(lines).with(filter).init();
    }
}
