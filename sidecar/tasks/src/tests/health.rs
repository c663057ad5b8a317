//! Health, lapses and confirmations.

use refit_api::{Health, HealthRequest, Lapse};

use super::{NOTHING, world::*};
use crate::Event;

const HEALTHY: &str = "status [motd=1] after t1";
const UNHEALTHY: &str = "status [motd=1(Unhealthy)] after t1";

fn ask(world: &mut World, token: &str) {
    let request = HealthRequest { plugin: "motd".into(), token: token.into() };
    world.api.edit_node(|node| node.spec.health_requests = vec![request]);
}

#[test]
fn a_lapse_is_published_at_once_and_outlasts_recovery_and_restart_but_not_an_install() {
    let mut world = World::with_motd();
    world.set_health("motd", Health::Unhealthy);
    assert_eq!(world.settle(), [UNHEALTHY]);
    let lapse = Some(Lapse::new(world.now.api, "exit 1"));
    world.set_health("motd", Health::Healthy);
    assert_eq!(world.wait(60), [HEALTHY]);
    world.host.get_mut("motd").unwrap().lapse = None;
    world.restart();
    world.settle();
    assert_eq!(world.motd().lapse, lapse);
    world.api.dispatch("t2", "motd", Some("1"));
    world.settle();
    assert_eq!(world.motd().lapse, None);
}

#[test]
fn a_lapse_names_another_plugin_that_was_being_changed_or_had_just_been() {
    for (seconds, during) in [(0, Some("other".into())), (31, None)] {
        let mut world = World::with_motd();
        world.api.dispatch("t2", "other", Some("1"));
        world.settle();
        world.wait(seconds);
        world.set_health("motd", Health::Unhealthy);
        world.settle();
        assert_eq!(world.motd().lapse.unwrap().during, during);
    }
}

#[test]
fn drift_is_shown_through_a_restart_until_the_next_install() {
    let mut world = World::with_motd();
    world.host.get_mut("motd").unwrap().drift = Some((1, "~ /a".into()));
    world.tell(Event::Host(world.host.clone()));
    let drift = Some(Lapse::new(world.now.api, "~ /a"));
    assert_eq!(world.wait(60), [HEALTHY]);
    world.host.get_mut("motd").unwrap().drift = None;
    world.restart();
    world.settle();
    assert_eq!(world.motd().drift, drift);
    world.api.dispatch("t2", "motd", Some("1"));
    world.settle();
    assert_eq!(world.motd().drift, None);
}

#[test]
fn a_crash_loop_costs_few_writes_and_bad_news_never_waits() {
    let mut world = World::with_motd();
    let mut writes = 0;
    for _ in 0..600 {
        world.set_health("motd", Health::Unhealthy);
        writes += world.wait(1).len();
        assert_eq!(world.motd().health, Health::Unhealthy);
        world.set_health("motd", Health::Healthy);
        writes += world.wait(1).len();
    }
    assert!(writes <= 32, "{writes} writes in twenty minutes");
    world.wait(240);
    assert_eq!(world.motd().health, Health::Healthy);
    assert_eq!(&*world.motd().lapse.unwrap().message, "exit 600");
}

#[test]
fn a_lapse_from_before_the_server_first_answered_is_dated_by_the_servers_clock() {
    let mut world = World::with_motd();
    let lapsed_at = world.now.api;
    let skew = jiff::SignedDuration::from_hours(2);
    world.restart();
    (world.is_api_down, world.now.api) = (true, lapsed_at + skew);
    world.set_health("motd", Health::Unhealthy);
    world.wait(60);
    (world.is_api_down, world.now.api) = (false, world.now.api - skew);
    world.settle();
    assert_eq!(world.motd().lapse.unwrap().at, lapsed_at);
}

#[test]
fn each_token_is_confirmed_once_by_a_fresh_check() {
    let mut world = World::with_motd();
    for token in ["a", "b"] {
        ask(&mut world, token);
        assert_eq!(world.wait(60), ["check motd", HEALTHY]);
        assert_eq!(world.motd().confirmed.as_deref(), Some(token));
    }
    world.restart();
    assert_eq!(world.settle(), [HEALTHY]);
}

#[test]
fn nothing_is_confirmed_while_health_is_unknown() {
    let mut world = World::with_motd();
    world.set_health("motd", Health::Unknown);
    ask(&mut world, "a");
    assert_eq!(world.wait(60), ["status [motd=1(Unknown)] after t1"]);
    world.set_health("motd", Health::Healthy);
    world.settle();
    assert_eq!(world.motd().confirmed.as_deref(), Some("a"));
}

#[test]
fn a_plugin_that_is_stopped_for_a_while_is_asked_again_only_after_a_pause() {
    let mut world = World::with_motd();
    world.are_plugins_stopped = true;
    ask(&mut world, "a");
    assert_eq!(world.wait(3), ["check motd"; 4]);
    world.are_plugins_stopped = false;
    assert_eq!(world.wait(1), ["check motd", HEALTHY]);
    assert_eq!(world.motd().confirmed.as_deref(), Some("a"));
}

#[test]
fn a_confirmation_carries_the_health_that_its_check_found() {
    let mut world = World::with_motd();
    world.set_health("motd", Health::Unhealthy);
    world.set_health("motd", Health::Healthy);
    assert_eq!(world.settle(), [UNHEALTHY]);
    ask(&mut world, "a");
    assert_eq!(world.settle(), ["check motd", HEALTHY]);
}

#[test]
fn services_that_exit_with_the_sidecar_are_no_lapse() {
    let mut world = World::with_motd();
    world.tell(Event::Stop);
    assert_eq!(world.settle(), [HEALTHY]);
    world.set_health("motd", Health::Unhealthy);
    assert_eq!(world.wait(60), NOTHING);
}
