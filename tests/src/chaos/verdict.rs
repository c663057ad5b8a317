//! Pure: what must hold after chaos. Each error says what does not.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use refit_api::{Phase, PluginReleaseStatus, SyncTask, TaskPhase};

/// Paths on a host, with their content.
pub(super) type Files = BTreeMap<String, String>;

/// A task, as it was at the moment when it was seen.
pub(super) type Sighting<'a> = (Timestamp, &'a SyncTask);

/// A host put a version in place.
#[derive(Debug)]
pub(super) struct Run {
    pub(super) version: String,
    pub(super) at: Timestamp,
}

/// The memory and file descriptors that a process uses at one moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Usage {
    /// Resident anonymous memory. Pages of the program's file are left out, since they grow as more
    /// of its code is run.
    pub(super) kibibytes: u64,
    pub(super) descriptors: u64,
}

/// Allows for memory that the allocator keeps, and for the extra connections of a leader.
const ALLOWED_GROWTH: Usage = Usage { kibibytes: 2048, descriptors: 12 };
const FEWEST_SAMPLES: usize = 20;

/// The release has come to an end, good or bad, and no slot is held.
pub(super) fn is_at_rest(status: &PluginReleaseStatus, tasks: &[SyncTask]) -> Result<()> {
    let phase = status.phase.context("the release has no phase")?;
    let has_ended =
        matches!(phase, Phase::Healthy | Phase::Degraded | Phase::Halted | Phase::RolledBack);
    ensure!(has_ended, "the release is {phase}, held by {:?}", status.hold);
    ensure!(status.nodes.in_flight == 0, "{} nodes hold a slot", status.nodes.in_flight);
    match tasks.iter().find(|task| matches!(task.phase(), TaskPhase::Pending | TaskPhase::Running))
    {
        Some(task) => bail!("task {} is {}", task.id(), task.phase()),
        None => Ok(()),
    }
}

pub(super) fn files_agree(by_status: &Files, on_host: &Files) -> Result<()> {
    for path in by_status.keys().chain(on_host.keys()) {
        let (wanted, found) = (by_status.get(path), on_host.get(path));
        ensure!(wanted == found, "{path} is {found:?}, and by the status {wanted:?}");
    }
    Ok(())
}

/// No task has two receipts, or leaves a final phase. A receipt that is marked as a duplicate only
/// repeats the first.
pub(super) fn each_task_ends_once(sightings: &[Sighting<'_>]) -> Result<()> {
    let (mut endings, mut receipts) = (BTreeMap::new(), BTreeMap::new());
    for (_, task) in sightings {
        let name = task.id();
        if let Some(ending) = endings.get(&(task.id(), task.nonce())) {
            ensure!(*ending == &task.status, "task {name} changed after its end");
        } else if task.phase().is_final() {
            endings.insert((task.id(), task.nonce()), &task.status);
        }
        if let Some(receipt) = task.receipt().filter(|receipt| !receipt.duplicate) {
            let first = receipts.entry(task.id()).or_insert(receipt);
            ensure!(*first == receipt, "task {name} has two receipts");
        }
    }
    Ok(())
}

/// Each run on a host has a task of its own that had no receipt yet. Only a kill of the sidecar lets
/// a task run again.
pub(super) fn each_task_runs_once(
    runs: &[Run],
    kills: &[Timestamp],
    sightings: &[Sighting<'_>],
) -> Result<()> {
    let is_open = |task: &SyncTask, run: &Run| {
        let answered = |(at, seen): &Sighting<'_>| {
            seen.id() == task.id() && seen.receipt().is_some() && *at < run.at
        };
        task.spec.revision.as_ref().is_some_and(|revision| revision.version == run.version)
            && !sightings.iter().any(answered)
    };
    let (mut used, mut last) = (BTreeSet::new(), None::<(&SyncTask, Timestamp)>);
    for run in runs {
        let resumed = last.filter(|(task, before)| {
            is_open(task, run) && kills.iter().any(|kill| (*before..run.at).contains(kill))
        });
        let mut unused =
            sightings.iter().map(|(_, task)| *task).filter(|task| !used.contains(&task.id()));
        let task = resumed.map(|(task, _)| task).or_else(|| unused.find(|task| is_open(task, run)));
        let task = task.with_context(|| format!("no task accounts for {run:?}"))?;
        used.insert(task.id());
        last = Some((task, run.at));
    }
    Ok(())
}

/// Compares the median of the second quarter of the samples, when the process is warm, with the
/// minimum of the last quarter, and returns both. A leak raises that minimum, and a busy moment
/// does not.
pub(super) fn is_flat(samples: &[Usage]) -> Result<(Usage, Usage)> {
    ensure!(samples.len() >= FEWEST_SAMPLES, "{} samples are too few to tell", samples.len());
    let quarter = samples.len() / 4;
    let ranked = |samples: &[Usage], rank: usize| {
        let pick = |measure: fn(&Usage) -> u64| {
            let mut values: Vec<u64> = samples.iter().map(measure).collect();
            *values.select_nth_unstable(rank).1
        };
        Usage { kibibytes: pick(|it| it.kibibytes), descriptors: pick(|it| it.descriptors) }
    };
    let early = ranked(&samples[quarter..2 * quarter], quarter / 2);
    let late = ranked(&samples[3 * quarter..], 0);
    ensure!(
        late.kibibytes <= early.kibibytes + ALLOWED_GROWTH.kibibytes
            && late.descriptors <= early.descriptors + ALLOWED_GROWTH.descriptors,
        "it grew from {early:?} to {late:?}"
    );
    Ok((early, late))
}

#[cfg(test)]
mod tests {
    use refit_api::{Operation, Receipt, SyncTaskSpec, SyncTaskStatus};
    use serde_json::json;

    use super::*;
    use crate::origin::sha256;

    #[track_caller]
    fn assert_fails<T: std::fmt::Debug>(verdict: Result<T>, words: &str) {
        let error = verdict.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn task(name: &str, phase: TaskPhase) -> SyncTask {
        let spec = SyncTaskSpec::new("n".into(), Operation::Install, Some("p".into()));
        let mut task = SyncTask::new(name, spec);
        let revision = json!({"name": "p-1", "version": "1", "hash": sha256(b"")});
        task.spec.revision = Some(serde_json::from_value(revision).unwrap());
        let receipt = phase.is_final().then(Receipt::default);
        task.status = Some(SyncTaskStatus { phase, receipt, ..Default::default() });
        task
    }

    #[test]
    fn a_rollout_under_way_a_leaked_slot_and_an_open_task_are_no_rest() {
        let status = |phase, in_flight| {
            let mut status = PluginReleaseStatus { phase: Some(phase), ..Default::default() };
            status.nodes.in_flight = in_flight;
            status
        };
        is_at_rest(&status(Phase::RolledBack, 0), &[task("a", TaskPhase::Failed)]).unwrap();
        assert_fails(is_at_rest(&status(Phase::RollingBack, 0), &[]), "is RollingBack");
        assert_fails(is_at_rest(&status(Phase::Healthy, 1), &[]), "hold a slot");
        let open = [task("a", TaskPhase::Running)];
        assert_fails(is_at_rest(&status(Phase::Healthy, 0), &open), "a is Running");
    }

    #[test]
    fn a_file_that_differs_is_missing_or_is_left_over_is_found() {
        let files = |content: &str| Files::from([("/a".into(), content.into())]);
        files_agree(&files("1"), &files("1")).unwrap();
        assert_fails(files_agree(&files("1"), &files("2")), "/a is Some(\"2\")");
        assert_fails(files_agree(&files("1"), &Files::new()), "/a is None");
        assert_fails(files_agree(&Files::new(), &files("1")), "by the status None");
    }

    #[test]
    fn a_second_ending_is_found_unless_it_is_marked_as_a_duplicate() {
        let (running, done) = (task("a", TaskPhase::Running), task("a", TaskPhase::Succeeded));
        let made_again = |duplicate| {
            let mut task = done.clone();
            task.metadata.uid = Some("other".into());
            let receipt = Receipt { nonce: "other".into(), duplicate, ..Receipt::default() };
            task.status.as_mut().unwrap().receipt = Some(receipt);
            task
        };
        let judge = |last| each_task_ends_once(&[(at(0), &running), (at(1), &done), (at(2), last)]);
        let (repeat, second) = (made_again(true), made_again(false));
        judge(&done).unwrap();
        judge(&repeat).unwrap();
        assert_fails(judge(&running), "changed after its end");
        assert_fails(judge(&second), "two receipts");
    }

    #[test]
    fn a_task_runs_again_only_after_a_kill_and_before_its_receipt() {
        let (running, done) = (task("a", TaskPhase::Running), task("a", TaskPhase::Succeeded));
        let judge = |version: &str, runs: &[i64], kills: &[i64]| {
            let run = |second: &i64| Run { version: version.into(), at: at(*second) };
            let runs: Vec<_> = runs.iter().map(run).collect();
            let kills: Vec<_> = kills.iter().copied().map(at).collect();
            each_task_runs_once(&runs, &kills, &[(at(0), &running), (at(5), &done)])
        };
        judge("1", &[1], &[]).unwrap();
        judge("1", &[1, 3], &[2]).unwrap();
        assert_fails(judge("1", &[1, 3], &[4]), "no task accounts");
        assert_fails(judge("1", &[1, 7], &[6]), "no task accounts");
        assert_fails(judge("2", &[1], &[]), "no task accounts");
    }

    #[test]
    fn a_steady_leak_is_found_and_warming_up_and_bursts_are_none() {
        let judge = |usage: fn(u64) -> (u64, u64)| {
            let sample = |(kibibytes, descriptors)| Usage { kibibytes, descriptors };
            is_flat(&(0..100).map(usage).map(sample).collect::<Vec<_>>())
        };
        judge(|time| (1000 * time.min(20), if time % 3 == 0 { 90 } else { 10 })).unwrap();
        assert_fails(judge(|time| (100 * time, 10)), "it grew");
        assert_fails(judge(|time| (1000, time / 2)), "it grew");
        assert_fails(is_flat(&[]), "too few");
    }
}
