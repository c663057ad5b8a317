//! Installs that a bulletin revokes.

use refit_api::Reason;

use super::{NOTHING, world::*};
use crate::{Event, Failure, Request};

fn upgrading() -> World {
    let mut world = World::with_motd();
    world.api.dispatch("t2", "motd", Some("2"));
    world
}

fn is_revert(request: &Request) -> bool {
    matches!(request, Request::Revert(_))
}

#[test]
fn a_running_install_is_cancelled() {
    let mut world = upgrading();
    let install = world.run_to(is_install);
    world.revoke(1, &["t2"]);
    world.pending.push_back(install);
    assert_eq!(world.settle(), ["t2 Running", "t2 Failed Revoked", "status [motd=1] after t2"]);
}

#[test]
fn a_finished_install_is_reverted_once_however_often_the_sidecar_restarts() {
    let mut world = upgrading();
    world.settle();
    world.restart();
    world.is_api_down = true;
    world.revoke(1, &["t2"]);
    let revert = world.run_to(is_revert);
    world.perform(revert);
    world.restart();
    world.revoke(1, &["t2"]);
    assert_eq!(world.wait(60), ["revert motd"]);
    world.is_api_down = false;
    assert_eq!(world.settle(), ["status [motd=1] after t2"]);
}

#[test]
fn an_install_that_cut_the_node_off_is_undone_and_its_status_says_so() {
    let mut world = upgrading();
    let receipt = world.run_to(is_receipt);
    world.pending.push_back(receipt);
    world.is_api_down = true;
    world.revoke(1, &["t2"]);
    assert_eq!(world.wait(60), ["t2 Running", "install motd=2", "revert motd"]);
    world.is_api_down = false;
    assert_eq!(world.wait(20), ["t2 Succeeded", "status [motd=1] after t2"]);
}

#[test]
fn a_task_that_a_later_one_has_replaced_is_not_reverted() {
    let mut world = upgrading();
    world.settle();
    world.revoke(1, &["t1"]);
    assert_eq!(world.wait(60), NOTHING);
}

#[test]
fn a_rollback_task_waits_for_the_revert_and_is_not_undone_by_it() {
    let mut world = upgrading();
    world.settle();
    world.revoke(1, &["t2"]);
    let revert = world.run_to(is_revert);
    world.api.dispatch("t3", "motd", Some("1"));
    assert_eq!(world.settle(), ["t3 Running"]);
    world.pending.push_back(revert);
    let rest = ["revert motd", "install motd=1", "t3 Succeeded", "status [motd=1] after t3"];
    assert_eq!(world.wait(60), rest);
}

#[test]
fn a_revert_that_fails_is_tried_again_later() {
    let mut world = World::with_motd();
    world.revoke(1, &["t1"]);
    world.run_to(is_revert);
    world.tell(Event::Reverted(Err(Failure::new(Reason::WriteFailed, "disk full"))));
    assert_eq!(world.settle(), NOTHING);
    assert_eq!(world.wait(1), ["revert motd", "status [] after t1"]);
}

#[test]
fn a_revert_that_keeps_failing_holds_up_no_other() {
    let mut world = World::with_motd();
    world.api.dispatch("t2", "other", Some("1"));
    world.settle();
    world.revoke(1, &["t1", "t2"]);
    for plugin in ["motd", "other", "motd"] {
        assert_eq!(world.run_to(is_revert), Request::Revert(plugin.into()));
        world.tell(Event::Reverted(Err(Failure::new(Reason::WriteFailed, "read-only"))));
        world.tick(world.agent.deadline().unwrap());
    }
}
