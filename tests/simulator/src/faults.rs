//! Everything that can disturb a fleet. Each fault ends by itself.

use std::time::Duration;

use jiff::SignedDuration;
use kube::core::DynamicObject;
use refit_api::Controls;

use crate::{
    tally::Situation,
    world::{Id, Link, World},
};

const MOST_MACHINES: usize = 7;

/// Takes a machine, and how long to last. Not every one needs them.
pub(crate) type Disturbance = fn(&mut World, Id, Duration);

/// Each with its name and its weight.
pub(crate) const DISTURBANCES: &[(&str, usize, Disturbance)] = &[
    ("edit", 6, |world, _, _| world.apply_new_version()),
    ("revert", 2, |world, _, _| world.apply_earlier_version()),
    ("unknown runtime", 1, lose_sight_of_runtime),
    ("failover", 4, fail_over),
    ("deposed leader", 2, |world, _, _| world.wake_deposed_leader()),
    ("broken watch", 1, |world, _, span| world.interrupt_operator(span / 20, false)),
    ("control", 2, |world, _, _| world.use_a_control()),
    ("rollback", 1, |world, _, _| world.control("tool", Controls::ROLLBACK)),
    ("release deletion", 1, |world, _, _| world.delete_release()),
    ("task deletion", 1, |world, id, _| world.delete_task(id)),
    ("record deletion", 1, |world, id, _| world.delete_record(id)),
    ("relabelling", 1, |world, id, _| world.relabel(id)),
    ("verification", 1, |world, id, _| world.ask_to_verify(id)),
    ("join", 1, join),
    ("node deletion", 1, delete_node),
    ("crash", 3, |world, id, span| world.kill_sidecar(id, span / 10)),
    ("restart", 1, |world, id, span| world.stop_sidecar(id, span / 4)),
    ("freeze", 1, World::freeze_sidecar),
    ("power loss", 2, lose_power),
    ("reimaging", 1, reimage),
    ("full disk", 1, |world, id, span| {
        world.machines[id].host.disk_full_until = world.now() + span
    }),
    ("partition", 2, World::isolate),
    ("loss of the API", 2, cut_off),
    ("congestion", 2, |world, id, span| {
        world.machines[id].congested_until = world.now() + span / 4
    }),
    ("change of runtime", 2, |world, id, _| {
        world.machines[id].runtime = 3 - world.machines[id].runtime;
        world.report_readiness(id);
    }),
    ("API outage", 1, api_outage),
    ("clock jump", 1, step_clock),
];

/// So many of [`DISTURBANCES`], from the first, are no reason for any good revision to fail.
pub(crate) const HARMLESS: usize = 8;

fn lose_sight_of_runtime(world: &mut World, id: Id, span: Duration) {
    world.machines[id].runtime_unknown_until = world.now() + span;
    world.report_readiness(id);
    world.agenda.after(span, move |world| world.report_readiness(id));
}

fn join(world: &mut World, _: Id, _: Duration) {
    if world.machines.len() < MOST_MACHINES {
        world.add_machine();
    }
}

fn delete_node(world: &mut World, id: Id, _: Duration) {
    if world.members().len() > 2 {
        world.kill_sidecar(id, Duration::ZERO);
        world.api.delete::<DynamicObject>(&world.machines[id].name, None).ok();
    }
}

fn lose_power(world: &mut World, id: Id, span: Duration) {
    world.kill_sidecar(id, span);
    world.isolate(id, span);
}

fn reimage(world: &mut World, id: Id, span: Duration) {
    lose_power(world, id, span);
    world.reimage(id);
}

fn cut_off(world: &mut World, id: Id, span: Duration) {
    world.machines[id].cut_off_until = world.now() + span;
    world.suspect_watch(id);
}

/// Most leaders are deposed because their writes hang, and those may land in the next term.
fn fail_over(world: &mut World, _: Id, _: Duration) {
    world.operator.link = Link::Congested;
    let (lease, gap) = (world.millis(0..3000), world.millis(0..3000));
    world.agenda.after(lease, move |world| {
        world.note("operator", || "is deposed");
        world.interrupt_operator(gap, true);
    });
}

fn api_outage(world: &mut World, _: Id, span: Duration) {
    world.network.api_down_until = world.now() + span;
    let is_failover = world.rng.bool();
    world.interrupt_operator(span, is_failover);
    world.members().into_iter().for_each(|id| world.suspect_watch(id));
    world.history.were_all_disturbed = true;
}

/// The API server's clock is the only wall clock that any decision reads.
fn step_clock(world: &mut World, _: Id, span: Duration) {
    let step = SignedDuration::from_secs(span.as_secs().cast_signed()) * world.pick(&[1, -1]);
    world.note("api", || format!("steps its clock by {step:#}"));
    world.clock_step += step;
    world.history.were_all_disturbed = true;
    world.tally.count(Situation::ClockJump);
}
