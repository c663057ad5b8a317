//! One fixed exchange of heartbeats, in which a recording can stand in for the sender.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::Result;
use refit_api::Bulletin;
use refit_heartbeat::{BootId, Contact, Detector, Dropped, Heard, Rider, Settings, Time};
use refit_protocol::{Id, NodeKey, Notice, OperatorKey};

const NAMES: [&str; 2] = ["sender", "receiver"];
const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 9092);
const NOW: Time = Time::from_secs(1);

/// What today's sender says: a handshake, each kind of rider, and a goodbye.
pub fn sent() -> Result<Vec<Vec<u8>>> {
    let notice = Notice::from(&Bulletin {
        epoch: 2,
        version: 3,
        leader: "leader".into(),
        node_count: 4,
        generations: [("tool".into(), 5)].into(),
        revoked: vec!["task".into()],
    });
    let (mut sender, mut receiver) = (detector(0)?, detector(1)?);
    sender.set_digest(notice.digest);
    sender.handle_timeout(NOW);
    let mut packets = Vec::new();
    while let Some(transmit) = sender.poll_transmit() {
        // The first packet of a handshake is rightly dropped, on either side.
        let _ = receiver.handle_packet(NOW, ADDRESS, &transmit.packet);
        packets.push(transmit.packet);
        while let Some(answer) = receiver.poll_transmit() {
            let _ = sender.handle_packet(NOW, ADDRESS, &answer.packet);
        }
    }
    for rider in [
        Rider::Bulletin(OperatorKey::from_bytes(&[9; 32])?.sign(notice)),
        Rider::AskGenerations { from: 6 },
        Rider::Generations { from: 7, entries: vec![(Id::of("tool"), 5)] },
    ] {
        sender.send(NOW, Id::of(NAMES[1]), rider);
    }
    sender.leave(NOW);
    packets.extend(std::iter::from_fn(|| Some(sender.poll_transmit()?.packet)));
    Ok(packets)
}

/// What today's receiver makes of each packet.
pub fn heard(packets: &[Vec<u8>]) -> Result<Vec<Result<Heard, Dropped>>> {
    let mut receiver = detector(1)?;
    Ok(packets.iter().map(|packet| receiver.handle_packet(NOW, ADDRESS, packet)).collect())
}

fn detector(index: u8) -> Result<Detector> {
    let node = |index: u8| NodeKey::from_bytes(&[index; 32]).map(|it| (NAMES[index as usize], it));
    let ((name, key), (peer, peers_key)) = (node(index)?, node(1 - index)?);
    let mut detector = Detector::new(NOW, name, BootId([index; 8]), Settings::default());
    let contact = Contact { name: peer.into(), address: ADDRESS, key: peers_key.public() };
    detector.set_peers(NOW, &key, vec![contact]);
    Ok(detector)
}
