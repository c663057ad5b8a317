//! `refit-sidecar`: one sidecar, on the host that it runs on.

mod memory;

use std::process::ExitCode;

use clap::Parser;
use refit_sidecar::{Options, serve};

fn main() -> ExitCode {
    refit_host::run_shim_if_asked();
    let options = Options::parse();
    options.logs.init();
    match run(options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: Options) -> anyhow::Result<()> {
    // One thread is enough for one watch, and each more would cost memory on every node.
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = memory::keep_low(&mut runtime).enable_all().build()?;
    let result = runtime.block_on(serve(options));
    runtime.shutdown_background();
    result
}
