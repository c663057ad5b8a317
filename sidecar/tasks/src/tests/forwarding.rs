//! What a node that is cut off hands to its peers, and what it carries for them.

use jiff::SignedDuration;
use refit_api::{
    Forwarded, Health, Lapse, MAX_STATEMENT_LENGTH, Statement, Suspicion, SuspicionLevel, TaskPhase,
};

use super::{NOTHING, peers::lapse_of, world::*};
use crate::{Event, Refusal, Request};

fn among_peers() -> World {
    let mut world = World::with_motd();
    world.add_peers(6);
    world
}

/// The API server goes away as task `t2` comes to this step, which is returned undone.
fn cut_off_at(step: fn(&Request) -> bool) -> (World, Request) {
    let mut world = among_peers();
    world.api.dispatch("t2", "motd", Some("2"));
    let request = world.run_to(step);
    world.is_api_down = true;
    (world, request)
}

fn carriers(world: &World) -> Vec<&str> {
    world.peers.carrying.keys().map(|name| &**name).collect()
}

/// Brings the API server back, and checks that `t2` is stored as it was forwarded.
fn assert_stored_as_forwarded(world: &mut World) {
    world.is_api_down = false;
    world.wait(60);
    let stored = Statement::Receipt { task: "t2".into(), status: world.api.task("t2").into() };
    let heard = &world.peers.heard;
    assert!(!heard.is_empty() && heard.iter().all(|it| *it == stored), "{heard:?} {stored:?}");
    assert_eq!(carriers(world), NOTHING);
}

#[test]
fn a_node_that_reaches_the_api_server_forwards_nothing() {
    let mut world = among_peers();
    world.api.dispatch("t2", "motd", Some("2"));
    for health in [Health::Unhealthy, Health::Healthy].repeat(10) {
        world.wait(5);
        world.set_health("motd", health);
    }
    world.wait(600);
    assert_eq!(world.peers.offers, 0);
}

#[test]
fn a_receipt_whose_write_hangs_goes_to_one_peer_and_is_renewed_each_minute() {
    let (mut world, write) = cut_off_at(is_receipt);
    world.wait(3);
    assert_eq!(carriers(&world), ["peer-0"]);
    world.wait(600);
    assert_eq!((carriers(&world), world.peers.offers), (vec!["peer-0"], 11));
    world.pending.push_back(write);
    assert_stored_as_forwarded(&mut world);
}

#[test]
fn a_forwarded_success_stays_one_through_a_restart_and_a_revert() {
    let (mut world, _) = cut_off_at(is_receipt);
    world.wait(3);
    world.revoke(1, &["t2"]);
    assert_eq!(world.wait(60), ["revert motd"]);
    world.peers.carrying.clear();
    world.restart();
    world.wait(3);
    assert_eq!(carriers(&world), ["peer-0"]);
    assert_stored_as_forwarded(&mut world);
    assert_eq!((world.api.task("t2").phase, &*world.motd().version), (TaskPhase::Succeeded, "1"));
}

#[test]
fn a_start_with_no_api_server_signs_what_the_host_did_and_trusts_no_clock() {
    let (mut world, install) = cut_off_at(is_install);
    world.perform(install);
    world.now.api += SignedDuration::from_hours(2);
    world.restart();
    world.wait(3);
    assert_eq!(carriers(&world), ["peer-0"]);
    assert_stored_as_forwarded(&mut world);
    let status = world.api.task("t2");
    assert_eq!((status.phase, status.finished_at), (TaskPhase::Succeeded, status.claimed_at));
}

#[test]
fn a_carrier_is_released_also_by_the_next_start() {
    let (mut world, _) = cut_off_at(is_receipt);
    world.wait(3);
    world.restart();
    assert_stored_as_forwarded(&mut world);
}

#[test]
fn peers_that_fail_or_are_suspected_are_passed_over() {
    let (mut world, _) = cut_off_at(is_receipt);
    world.peers.down = world.peers.names().collect();
    world.wait(600);
    assert!(world.peers.offers < 6 * 60, "{} offers", world.peers.offers);
    world.peers.down.truncate(1);
    let level = SuspicionLevel::Isolated;
    world.tell(Event::Suspicions(vec![Suspicion { node: "peer-1".into(), incarnation: 1, level }]));
    world.wait(20);
    assert_eq!(carriers(&world), ["peer-2"]);
}

#[test]
fn a_crash_loop_is_forwarded_as_its_first_lapse() {
    let mut world = among_peers();
    world.set_health("motd", Health::Unhealthy);
    world.set_health("motd", Health::Healthy);
    world.wait(60);
    world.is_api_down = true;
    let lapse = Lapse::new(world.now.api, "exit 2");
    for health in [Health::Unhealthy, Health::Healthy].repeat(10) {
        world.set_health("motd", health);
        world.wait(1);
    }
    let revision = world.motd().revision;
    assert_eq!(world.peers.heard, [Statement::Lapse { plugin: "motd".into(), revision, lapse }]);
    world.is_api_down = false;
    world.wait(60);
    assert_eq!(carriers(&world), NOTHING);
}

#[test]
fn a_lapse_after_an_unstored_success_goes_along_with_the_receipt() {
    let (mut world, _) = cut_off_at(is_receipt);
    world.wait(3);
    world.set_health("motd", Health::Unhealthy);
    world.settle();
    let carried = &world.peers.carrying["peer-0"][..];
    assert!(matches!(carried, [Statement::Receipt { .. }, Statement::Lapse { .. }]), "{carried:?}");
}

#[test]
fn a_statement_is_carried_until_its_node_is_back_or_stops_renewing_it() {
    let mut world = among_peers();
    for peer in [0, 1] {
        world.offer_from(peer, vec![lapse_of(peer, 1)]).unwrap();
    }
    world.wait(120);
    assert_eq!(world.api.status().forwarded, [lapse_of(0, 1), lapse_of(1, 1)]);
    world.offer_from(0, vec![lapse_of(0, 1)]).unwrap();
    assert_eq!(world.settle(), NOTHING);
    world.wait(120);
    assert_eq!(world.api.status().forwarded, [lapse_of(0, 1)]);
    world.offer_from(0, Vec::new()).unwrap();
    world.settle();
    assert_eq!(world.api.status().forwarded, []);
    assert_eq!(world.wait(3600), NOTHING);
}

#[test]
fn only_a_peers_own_statements_are_taken_and_only_so_many() {
    let mut world = among_peers();
    let reworded = Forwarded { statement: lapse_of(0, 2).statement, ..lapse_of(0, 1) };
    let renamed = Forwarded { node: "peer-1".into(), ..lapse_of(0, 1) };
    let long = Forwarded { statement: " ".repeat(MAX_STATEMENT_LENGTH + 1), ..lapse_of(0, 1) };
    for (caller, offer, refusal) in [
        (6, vec![lapse_of(6, 1)], Refusal::Stranger),
        (0, vec![lapse_of(0, 1), lapse_of(1, 1)], Refusal::NotSigned),
        (0, vec![reworded], Refusal::NotSigned),
        (0, vec![renamed], Refusal::NotSigned),
        (0, vec![long], Refusal::TooLarge),
        (0, vec![lapse_of(0, 1); 5], Refusal::TooLarge),
    ] {
        assert_eq!(world.offer_from(caller, offer), Err(refusal));
    }
    assert_eq!(world.wait(60), NOTHING);
    let answers = [0, 1, 2, 3, 0].map(|peer| world.offer_from(peer, vec![lapse_of(peer, 1); 4]));
    assert_eq!(answers, [Ok(()), Ok(()), Ok(()), Err(Refusal::Full), Ok(())]);
}

#[test]
fn a_node_that_is_cut_off_itself_takes_no_offer() {
    let (mut world, _) = cut_off_at(is_receipt);
    world.wait(3);
    assert_eq!(world.offer_from(1, vec![lapse_of(1, 1)]), Err(Refusal::CutOff));
}

#[test]
fn a_peer_that_never_stops_talking_costs_one_write_in_ten_seconds() {
    let mut world = among_peers();
    let mut writes = 0;
    for second in 0..=200 {
        world.offer_from(0, vec![lapse_of(0, second)]).unwrap();
        writes += world.wait(1).len();
    }
    assert_eq!(writes, 4 + 20);
    assert_eq!(world.wait(10).len(), 1);
    assert_eq!(world.api.status().forwarded, [lapse_of(0, 200)]);
}
