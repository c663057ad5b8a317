//! Gives memory back to the node when work is over. By itself, glibc keeps most of what was freed.

use std::time::Duration;

use tokio::runtime::Builder;

/// Heavy work runs on blocking threads. One that is idle for this long stops, and trims the heap.
const REST: Duration = Duration::from_secs(1);

/// Call this before any thread is started.
pub(crate) fn keep_low(runtime: &mut Builder) -> &mut Builder {
    // By default each thread gets an arena of its own, and `malloc_trim` cannot shrink those.
    glibc::mallopt(glibc::M_ARENA_MAX, 1);
    runtime.thread_keep_alive(REST).on_thread_stop(|| {
        glibc::malloc_trim(0);
    })
}

#[expect(unsafe_code, reason = "both take only numbers, and lock what they change")]
mod glibc {
    use std::ffi::c_int;

    pub(super) const M_ARENA_MAX: c_int = -8;

    unsafe extern "C" {
        pub(super) safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        pub(super) safe fn malloc_trim(spare_bytes: usize) -> c_int;
    }
}
