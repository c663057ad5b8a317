//! Runs many seeds on every core, or replays one with its trace.

use std::{
    cell::Cell,
    num::NonZero,
    panic,
    process::ExitCode,
    sync::atomic::{AtomicU64, Ordering},
    thread,
};

use clap::Parser;
use refit_simulator::{Scenario, Tally};

/// Checks Refit's guarantees among seeded faults, in virtual time.
#[derive(Parser)]
struct Options {
    /// How many seeds to run.
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// The first of them.
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Replay this seed alone, and print all that happens.
    #[arg(long)]
    seed: Option<u64>,
}

thread_local!(static SEED: Cell<u64> = const { Cell::new(0) });

fn main() -> ExitCode {
    let options = Options::parse();
    let report_panic = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        eprintln!("seed {} panics", SEED.get());
        report_panic(panic);
    }));
    let failures = match options.seed {
        Some(seed) => u64::from(!run(seed, true, &mut Tally::default())),
        None => run_many(options.from, options.seeds),
    };
    ExitCode::from(u8::from(failures > 0))
}

/// Says whether the seed passes.
fn run(seed: u64, is_traced: bool, tally: &mut Tally) -> bool {
    SEED.set(seed);
    let outcome = Scenario { seed, is_traced, sabotage: None }.run();
    outcome.trace.iter().for_each(|line| println!("{line}"));
    *tally += outcome.tally;
    outcome.violation.inspect(|violation| println!("seed {seed}: {violation}")).is_none()
}

fn run_many(from: u64, count: u64) -> u64 {
    let (started, failures) = (AtomicU64::new(0), AtomicU64::new(0));
    let work = || {
        let mut tally = Tally::default();
        while let index = started.fetch_add(1, Ordering::Relaxed)
            && index < count
        {
            let has_passed = run(from.wrapping_add(index), false, &mut tally);
            failures.fetch_add(u64::from(!has_passed), Ordering::Relaxed);
        }
        tally
    };
    let mut tally = Tally::default();
    thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        for worker in Vec::from_iter((0..cores).map(|_| scope.spawn(work))) {
            tally += worker.join().unwrap_or_else(|panic| panic::resume_unwind(panic));
        }
    });
    let failures = failures.into_inner();
    println!("{tally}{failures} of {count} seeds failed");
    if failures > 0 {
        println!("replay one with: make simulate SEED=<number>");
    }
    failures
}
