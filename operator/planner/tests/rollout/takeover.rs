//! What a new leader makes of what it finds.

use refit_api::{Phase, TaskPhase};
use refit_planner::Report;
use serde_json::json;

use crate::world::*;

#[test]
fn a_task_that_may_hold_a_slot_is_missed_until_its_node_has_accounted_for_it() {
    let mut world = World::new(2);
    world.apply(direct("1", 1));
    world.wait_for(|it| !it.tasks_in(TaskPhase::Running).is_empty());
    assert_eq!(world.fleet.unseen_tasks().count(), 0);

    let running = world.tasks_in(TaskPhase::Running)[0].id();
    let mut listed = world.fleet.clone();
    listed.tasks.clear();
    assert_eq!(Vec::from_iter(listed.unseen_tasks()), [&running]);

    world.run(HOUR);
    assert_eq!((world.fleet.tasks.len(), world.fleet.task_count()), (0, 2));
    assert_eq!(world.fleet.unseen_tasks().count(), 0);
}

#[test]
fn an_earlier_task_that_comes_into_view_after_its_successor_is_deleted() {
    let mut world = World::new(1);
    world.apply(direct("1", 1));
    world.wait_for(|it| !it.tasks_in(TaskPhase::Running).is_empty());
    let mut earlier = world.tasks_in(TaskPhase::Running)[0].clone();
    let status = earlier.status.get_or_insert_default();
    (status.phase, status.finished_at) = (TaskPhase::Succeeded, Some(world.now));
    world.run(HOUR);
    world.apply(direct("2", 1));
    world.run(HOUR);

    world.fleet.report(Report::EarlierTasks(vec![earlier]));
    assert_eq!(world.fleet.task_count(), 2);
    world.run(MINUTE);
    assert_eq!((world.fleet.task_count(), world.count_on("2")), (1, 1));
}

#[test]
fn a_status_that_only_a_newer_operator_can_read_is_left_as_it_is() {
    let mut world = World::settled_on(3, spec("1"));
    world.apply(spec("broken"));
    world.run(HOUR);
    assert_eq!(world.phase(), Phase::RolledBack);

    world.edit_release(PLUGIN, |it| it.data["status"]["breaker"]["reason"] = json!("Unheard"));
    let writes = world.writes;
    world.run(HOUR);
    assert_eq!((world.touched_by("broken").len(), world.fleet.revisions.len()), (1, 2));
    // One edition of the bulletin, which no longer has the release's generation.
    assert!(world.writes - writes <= 3, "{} writes", world.writes - writes);
}
