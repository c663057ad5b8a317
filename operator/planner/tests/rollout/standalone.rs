//! Tasks outside a rollout.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use refit_api::{Digest, Operation, Reason, SyncTask, SyncTaskSpec, TaskPhase};
use refit_planner::{Object, Report};

use crate::world::*;

fn create(world: &mut World, mut task: SyncTask) {
    task.metadata.uid = Some(format!("{}-{}", task.id(), world.now));
    task.metadata.creation_timestamp = Some(Time(world.now));
    task.status = Some(Default::default());
    world.fleet.insert(Object::Task(task.into()));
}

fn verify(world: &mut World, name: &str) {
    create(world, SyncTask::new(name, SyncTaskSpec::new("n0".into(), Operation::Verify, None)));
}

#[test]
fn an_offline_nodes_backlog_is_bounded_and_runs_on_its_return() {
    let mut world = World::new(1);
    world.set_online("n0", false);
    for i in 0..20 {
        verify(&mut world, &format!("v{i:02}"));
        world.run(SECOND);
    }
    let cancelled = world.tasks_in(TaskPhase::Cancelled);
    assert_eq!(
        Vec::from_iter(cancelled.iter().map(|it| it.id().to_string())),
        ["v00", "v01", "v02", "v03"]
    );
    world.set_online("n0", true);
    world.run(SECOND);
    assert_eq!(world.tasks_in(TaskPhase::Succeeded).len(), 16);
}

#[test]
fn a_users_task_expires_at_its_ttl() {
    let mut world = World::new(1);
    world.set_online("n0", false);
    verify(&mut world, "v");
    world.run(25 * HOUR);
    assert_eq!(world.fleet.tasks["v"].reason(), Some(Reason::Expired));
}

#[test]
fn an_answered_change_that_is_made_again_is_delivered_and_not_run() {
    let mut world = World::new(1);
    world.apply(spec("1"));
    world.wait_for(|it| !it.tasks_in(TaskPhase::Running).is_empty());
    let task = world.tasks_in(TaskPhase::Running)[0].clone();
    world.run(HOUR);
    create(&mut world, task);
    world.run(MINUTE);
    assert!(world.fleet.node_capabilities["n0"].spec.inbox[0].redelivery);
    assert_eq!((world.fleet.task_count(), world.claims.len()), (1, 1));
    assert!(world.tasks_in(TaskPhase::Pending).is_empty());
}

#[test]
fn inventories_are_fetched_a_few_at_a_time_and_only_when_they_differ() {
    let mut world = World::new(30);
    let hash = Digest::sha256(b"packages");
    for capability in world.fleet.node_capabilities.values_mut() {
        capability.status.as_mut().unwrap().inventory = Some(hash.clone());
    }
    world.fleet.report(Report::InventoriesListed);
    for expected in [8, 8, 8, 6, 0] {
        world.run(MINUTE);
        let answered: Vec<_> = world.fleet.tasks.values().cloned().collect();
        assert_eq!(answered.len(), expected);
        for task in answered {
            let (node, task) = (task.spec.node_name.clone(), Some(task.nonce().into()));
            world.fleet.report(Report::Inventory { node, hash: Some(hash.clone()), task });
        }
    }
}

#[test]
fn a_node_gets_no_task_until_its_last_is_seen_to_have_ended() {
    let mut world = World::new(1);
    verify(&mut world, "first");
    let stale = world.fleet.tasks["first"].clone();
    world.run(SECOND);
    let ended = world.fleet.tasks.insert(stale.id(), stale).unwrap();
    verify(&mut world, "second");
    world.run(SECOND);
    assert_eq!(&*world.fleet.node_capabilities["n0"].spec.inbox[0].task, "first");

    world.fleet.insert(Object::Task(ended.into()));
    world.run(SECOND);
    assert_eq!(world.fleet.tasks["second"].phase(), TaskPhase::Succeeded);
}

#[test]
fn a_claimed_task_whose_dispatch_is_lost_is_dispatched_again() {
    let mut world = World::new(1);
    world.apply(direct("1", 1));
    let node = world.first_to_claim("1");
    world.fleet.node_capabilities.get_mut(&node).unwrap().spec.inbox.clear();
    world.run(MINUTE);
    assert_eq!(world.version_on(&node), Some("1"));
    assert!(world.tasks_in(TaskPhase::Running).is_empty());
}

#[test]
fn a_new_leader_does_not_dispatch_a_task_that_only_its_stale_list_shows_unfinished() {
    for phase in [TaskPhase::Pending, TaskPhase::Running] {
        let mut world = World::new(1);
        world.apply(direct("1", 1));
        world.first_to_claim("1");
        let mut stale = world.tasks_in(TaskPhase::Running)[0].clone();
        stale.status.as_mut().unwrap().phase = phase;
        verify(&mut world, "next");
        world.run(MINUTE);

        world.fail_over();
        world.fleet.tasks.insert(stale.id(), stale);
        world.run(5 * SECOND);
        assert_eq!(&*world.fleet.node_capabilities["n0"].spec.inbox[0].task, "next");
    }
}
