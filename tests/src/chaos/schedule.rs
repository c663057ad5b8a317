//! Pure: which process is killed or paused when, from a seed.

use std::collections::HashMap;
use std::iter::repeat_with;
use std::time::Duration;

use fastrand::Rng;

pub(super) const OPERATORS: usize = 2;
pub(super) const SIDECARS: usize = 6;
/// These are paused but never killed, so that they live long enough to show a leak.
pub(super) const SURVIVORS: [Target; 3] =
    [Target::Operator(0), Target::Sidecar(0), Target::Sidecar(1)];

const FAULTS_IN_BURST: usize = 6;
const LONGEST_GAP: Duration = Duration::from_millis(300);
const SHORT: Duration = Duration::from_millis(1500);
/// Long enough to lose the Lease, and to be evicted by one's peers.
const LONG: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Target {
    Etcd,
    ApiServer,
    Operator(usize),
    Sidecar(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Kill,
    Start,
    Pause,
    Resume,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Step {
    pub(super) at: Duration,
    pub(super) action: Action,
    pub(super) target: Target,
}

/// Bursts of faults. Each is timed from its own start.
pub(super) fn schedule(seed: u64, faults: usize) -> Vec<Vec<Step>> {
    let mut rng = Rng::with_seed(seed);
    let faults: Vec<_> = repeat_with(|| deck(&mut rng)).flatten().take(faults).collect();
    faults.chunks(FAULTS_IN_BURST).map(|faults| burst(faults, &mut rng)).collect()
}

/// Two steps for each fault, in order of time. Faults overlap, but not on one process.
fn burst(faults: &[(Action, Target)], rng: &mut Rng) -> Vec<Step> {
    let (mut steps, mut now, mut free_at) = (Vec::new(), Duration::ZERO, HashMap::new());
    for &(action, target) in faults {
        let is_long = match target {
            Target::Etcd | Target::ApiServer => false,
            // Long pauses cost it the Lease. Otherwise it would always lead, and only a standby
            // would be killed.
            Target::Operator(0) => true,
            Target::Operator(_) | Target::Sidecar(_) => rng.u8(..10) == 0,
        };
        let start = free_at.get(&target).map_or(now, |free| now.max(*free));
        let end = start + if is_long { LONG } else { SHORT }.mul_f64(rng.f64());
        free_at.insert(target, end);
        let remedy = if action == Action::Kill { Action::Start } else { Action::Resume };
        steps.push(Step { at: start, action, target });
        steps.push(Step { at: end, action: remedy, target });
        now += LONGEST_GAP.mul_f64(rng.f64());
    }
    steps.sort_by_key(|step| step.at);
    steps
}

/// Thirty faults in random order, so that even a short run has every kind. Few hit the control
/// plane, since no rollout moves while it is down.
fn deck(rng: &mut Rng) -> Vec<(Action, Target)> {
    let mut deck = Vec::new();
    let targets = [(Target::Etcd, 1), (Target::ApiServer, 1)]
        .into_iter()
        .chain((0..OPERATORS).map(|index| (Target::Operator(index), 2)))
        .chain((0..SIDECARS).map(|index| (Target::Sidecar(index), 1)));
    for (target, pauses) in targets {
        let kills = match target {
            _ if SURVIVORS.contains(&target) => 0,
            Target::Etcd | Target::ApiServer => 1,
            Target::Operator(_) => 4,
            Target::Sidecar(_) => 3,
        };
        deck.extend(vec![(Action::Pause, target); pauses]);
        deck.extend(vec![(Action::Kill, target); kills]);
    }
    rng.shuffle(&mut deck);
    deck
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_gives_one_schedule() {
        assert_eq!(schedule(1, 200), schedule(1, 200));
        assert_ne!(schedule(1, 200), schedule(2, 200));
    }

    #[test]
    fn each_fault_ends_before_the_next_on_its_process_and_no_survivor_is_killed() {
        for seed in 0..20 {
            let mut by_target = HashMap::<_, Vec<_>>::new();
            for step in schedule(seed, 30).concat() {
                by_target.entry(step.target).or_default().push(step.action);
            }
            assert_eq!(by_target.len(), 2 + OPERATORS + SIDECARS);
            for (target, actions) in by_target {
                let (kill, pause) =
                    ([Action::Kill, Action::Start], [Action::Pause, Action::Resume]);
                assert!(actions.chunks(2).all(|it| it == kill || it == pause), "{actions:?}");
                assert!(actions.contains(&Action::Pause), "{target:?}");
                assert_eq!(actions.contains(&Action::Kill), !SURVIVORS.contains(&target));
            }
        }
    }
}
