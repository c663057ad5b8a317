//! Aborts a server whose runtime no longer runs tasks, so that the kubelet starts it again.

use std::{io, sync::mpsc, thread, time::Duration};

use tokio::runtime::Handle;

const PERIOD: Duration = Duration::from_secs(10);
/// Counted in periods and not by the clock, so that a process that was paused gets another chance.
const MISSES: usize = 6;

/// Call it inside the runtime.
pub fn start_watchdog() -> io::Result<()> {
    let runtime = Handle::current();
    let watch = move || {
        wait_until_stuck(&runtime, PERIOD);
        // Nothing is logged, since the stuck code may hold the log's lock.
        std::process::abort();
    };
    thread::Builder::new().name("watchdog".into()).spawn(watch).map(drop)
}

fn wait_until_stuck(runtime: &Handle, period: Duration) {
    let (answer, answers) = mpsc::channel();
    let is_missed = |_| {
        let answer = answer.clone();
        runtime.spawn(async move { answer.send(()) });
        thread::sleep(period);
        answers.try_iter().count() == 0
    };
    while !(0..MISSES).all(is_missed) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn it_waits_while_the_runtime_turns_and_no_longer() {
        let (runtime, period) = (Handle::current(), Duration::from_millis(100));
        let watchdog = thread::spawn(move || wait_until_stuck(&runtime, period));
        tokio::time::sleep(2 * MISSES as u32 * period).await;
        assert!(!watchdog.is_finished());
        // This blocks the runtime's only thread.
        watchdog.join().unwrap();
    }
}
