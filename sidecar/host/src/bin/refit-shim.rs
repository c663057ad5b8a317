//! The shim as a program of its own. Tests need it, since they have no `main` that could run it.

fn main() -> std::process::ExitCode {
    refit_host::run_shim_if_asked();
    eprintln!("refit-shim is started by Refit, to run a plugin's commands");
    std::process::ExitCode::FAILURE
}
