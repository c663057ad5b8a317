//! A quick run, and proof that the simulator repeats itself and can fail.

use crate::{Outcome, Sabotage, Scenario, Tally};

const SEEDS: u64 = 200;

#[test]
fn the_guarantees_hold_under_faults_and_the_fleet_converges_after_them() {
    let mut tally = Tally::default();
    for seed in 0..SEEDS {
        let outcome = Scenario { seed, ..Scenario::default() }.run();
        if let Some(violation) = outcome.violation {
            panic!("{violation}; replay it with: make simulate SEED={seed}");
        }
        tally += outcome.tally;
    }
    assert!(tally.is_complete(), "some situation was never reached:\n{tally}");
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..12 {
        let run = |is_traced| Scenario { seed, is_traced, sabotage: None }.run();
        let [first, second, untraced] = [true, true, false].map(run);
        assert!(!first.trace.is_empty());
        assert_eq!(first.trace, second.trace, "seed {seed}");
        assert_eq!(first.tally.to_string(), untraced.tally.to_string(), "seed {seed}");
    }
}

fn is_caught(sabotage: Sabotage, guarantee: &str) -> bool {
    let run = |seed| Scenario { seed, sabotage: Some(sabotage), is_traced: false }.run();
    let breaks_it =
        |outcome: Outcome| outcome.violation.is_some_and(|it| it.guarantee == guarantee);
    (0..5 * SEEDS).map(run).any(breaks_it)
}

#[test]
fn a_claim_without_its_precondition_is_caught() {
    assert!(is_caught(Sabotage::UnconditionalClaims, "G1"));
}

#[test]
fn leaders_without_the_epoch_fence_are_caught() {
    assert!(is_caught(Sabotage::IgnoredEpochs, "fence"));
}

#[test]
fn a_planner_that_oversteps_the_budget_is_caught() {
    assert!(is_caught(Sabotage::InflatedBudget, "G2"));
}
