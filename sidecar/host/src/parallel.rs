//! Shares work on very many files among a few threads, since it is bound by system calls.

use std::{
    num::NonZero,
    panic::resume_unwind,
    thread::{self, ScopedJoinHandle},
};

/// Fewer items than this are not worth a thread.
const MANY: usize = 1000;
/// The node's other cores belong to its workloads.
const MAX_THREADS: usize = 4;

/// Gives each thread one contiguous run of the items, so that few threads work in the same folder.
/// The results are in the order of the runs.
pub(crate) fn in_runs<T: Sync, R: Send>(items: &[T], work: impl Fn(&[T]) -> R + Sync) -> Vec<R> {
    if items.len() < MANY {
        return vec![work(items)];
    }
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
    let work = &work;
    thread::scope(|scope| {
        let runs = items.chunks(items.len().div_ceil(threads));
        let start =
            |run| thread::Builder::new().spawn_scoped(scope, move || work(run)).map_err(|_| run);
        let finish = |started: Result<ScopedJoinHandle<R>, _>| match started {
            Ok(thread) => thread.join().unwrap_or_else(|it| resume_unwind(it)),
            // A node that is out of processes must still be able to undo.
            Err(run) => work(run),
        };
        Vec::from_iter(runs.map(start)).into_iter().map(finish).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_is_worked_on_once_and_the_order_stays() {
        for count in [0, MANY - 1, MANY, 3 * MANY + 1] {
            let items = Vec::from_iter(0..count);
            assert_eq!(in_runs(&items, <[usize]>::to_vec).concat(), items);
        }
    }
}
