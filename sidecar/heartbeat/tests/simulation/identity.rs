//! Restarts, new addresses, strangers and recordings.

use refit_heartbeat::{Change, Dropped, Level};
use refit_protocol::NodeKey;

use crate::fleet::{Fleet, HOP, address};
use crate::node::Datagram;
use crate::seconds;

/// A minute of what node 1 sends to node 0, ending with its goodbye.
fn record_until_goodbye(fleet: &mut Fleet) -> Vec<Datagram> {
    fleet.tap = Some(Vec::new());
    fleet.run(seconds(60));
    fleet.act(1, |node, now| node.detector.leave(now));
    fleet.run(HOP);
    let tap = fleet.tap.take().unwrap().into_iter();
    tap.filter_map(|(receiver, datagram)| (receiver == 0).then_some(datagram)).collect()
}

/// Plays a recording to node 0, leaving time for any answers.
fn replay(fleet: &mut Fleet, recording: &[Datagram]) {
    for datagram in recording {
        fleet.deliver(0, datagram.clone());
        fleet.run(20 * HOP);
    }
}

#[test]
fn a_recording_does_not_bring_a_node_back() {
    let mut fleet = Fleet::settled(2);
    let recording = record_until_goodbye(&mut fleet);
    replay(&mut fleet, &recording);
    assert_eq!(fleet.dropped(0, Dropped::Replayed), recording.len() as u64);
    assert_eq!(fleet[0].changes(), [Change::Left(Level::Left)]);
}

#[test]
fn a_recording_proves_nothing_to_a_receiver_that_restarted_or_listed_the_peer_anew() {
    let forget: [fn(&mut Fleet); 2] = [
        |fleet| fleet.start(0),
        |fleet| {
            fleet.act(0, |node, now| drop(node.detector.set_peers(now, &node.key, Vec::new())));
            fleet.list_peers(0);
        },
    ];
    for forget in forget {
        let mut fleet = Fleet::settled(2);
        let recording = record_until_goodbye(&mut fleet);
        forget(&mut fleet);
        let before = fleet.dropped(0, Dropped::Unproven);
        replay(&mut fleet, &recording);
        assert_eq!(fleet.dropped(0, Dropped::Unproven) - before, recording.len() as u64);
        assert_eq!(fleet[0].peer(1).last_heard(), None);
    }
}

#[test]
fn the_goodbye_of_an_earlier_run_does_not_touch_the_current_one() {
    let mut fleet = Fleet::settled(2);
    let recording = record_until_goodbye(&mut fleet);
    fleet.start(1);
    fleet.within(4 * HOP, Fleet::is_whole);
    replay(&mut fleet, &recording);
    assert_eq!(fleet[0].changes(), [Change::Left(Level::Left), Change::Joined]);
    assert_eq!(fleet[0].peer(1).report().unwrap().incarnation, 2);
}

#[test]
fn a_burst_of_replays_gets_one_challenge() {
    let mut fleet = Fleet::settled(2);
    let recording = record_until_goodbye(&mut fleet);
    fleet.start(0);
    let before = fleet[0].detector.traffic().sent;
    recording.into_iter().for_each(|datagram| fleet.deliver(0, datagram));
    assert_eq!(fleet[0].detector.traffic().sent, before + 1);
}

#[test]
fn a_node_that_restarts_at_a_new_address_is_accepted_at_once() {
    let mut fleet = Fleet::settled(7);
    let moved = "[fd00::7]:9092".parse().unwrap();
    fleet.restart_at(1, moved);
    fleet.within(4 * HOP, Fleet::is_whole);
    fleet.run(seconds(600));
    assert_eq!(fleet[0].peer(1).address(), moved);
    assert_eq!(fleet.status_writes, 0);
}

#[test]
fn a_newly_listed_address_replaces_a_dead_one() {
    let mut fleet = Fleet::settled(2);
    fleet.cut = |_, _| true;
    fleet.restart_at(1, address(9));
    fleet.run(seconds(60));
    assert_eq!(fleet[0].peer(1).address(), address(1));
    fleet.list_peers(0);
    assert_eq!(fleet[0].peer(1).address(), address(9));
}

#[test]
fn a_stranger_at_a_peers_address_is_ignored_even_under_the_same_name() {
    for (name, reason) in [("elsewhere", Dropped::Stranger), ("node-1", Dropped::Forged)] {
        let mut fleet = Fleet::settled(2);
        fleet.nodes[1].name = name.into();
        fleet.nodes[1].key = NodeKey::from_bytes(&[9; 32]).unwrap();
        fleet.start(1);
        fleet.run(seconds(60));
        assert!(fleet.dropped(0, reason) > 0);
        assert_eq!(fleet[0].level(1), Some(Level::Evicted));
        assert_eq!(fleet[1].detector.traffic().accepted, 0);
    }
}

#[test]
fn a_node_with_a_new_key_is_accepted_once_the_key_is_listed() {
    let mut fleet = Fleet::settled(2);
    fleet.nodes[1].key = NodeKey::from_bytes(&[9; 32]).unwrap();
    fleet.start(1);
    fleet.run(seconds(60));
    fleet.list_peers(0);
    fleet.within(4 * HOP, Fleet::is_whole);
}

#[test]
fn a_node_that_restarts_twice_in_a_moment_is_heard_each_time() {
    let mut fleet = Fleet::settled(2);
    for _ in 0..2 {
        fleet.start(1);
        fleet.run(5 * HOP);
        assert!(fleet[1].detector.peers()[0].is_alive());
    }
}
