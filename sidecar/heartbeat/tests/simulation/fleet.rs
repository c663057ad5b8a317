//! Nodes, a network between them, and the event loop that moves time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Index;
use std::time::Duration;

use fastrand::Rng;
use refit_heartbeat::{
    Announcement, BootId, Dropped, MAX_PACKET, Member, Peer, Suspicion, Time, Transmit, rings,
};
use refit_protocol::{Generations, Id, Notice, OperatorKey, StateDigest};

use crate::node::{Datagram, Node, Process};
use crate::{millis, seconds};

pub(crate) const HOP: Duration = millis(10);

pub(crate) struct Fleet {
    pub now: Time,
    pub nodes: Vec<Node>,
    pub operator: OperatorKey,
    /// The share of packets that is lost.
    pub loss: f64,
    /// Whether packets from the first node to the second are all lost.
    pub cut: fn(usize, usize) -> bool,
    /// How often a node's suspicions changed, each of which is a write to its status.
    pub status_writes: u64,
    /// While present, it gets a copy of every delivery, with the receiver.
    pub tap: Option<Vec<(usize, Datagram)>>,
    rng: Rng,
    peers: Vec<Vec<usize>>,
    routes: HashMap<SocketAddr, usize>,
    wire: VecDeque<(Time, usize, Datagram)>,
    timers: BinaryHeap<Reverse<(Time, usize)>>,
    armed: Vec<Time>,
    published: Vec<Vec<Option<Suspicion>>>,
}

impl Index<usize> for Fleet {
    type Output = Node;

    fn index(&self, index: usize) -> &Node {
        &self.nodes[index]
    }
}

pub(crate) fn address(index: usize) -> SocketAddr {
    (Ipv4Addr::from_bits(0x0a00_0001 + index as u32), 9092).into()
}

impl Fleet {
    /// A fleet in three zones that has finished its handshakes, with empty logs.
    pub(crate) fn settled(size: usize) -> Self {
        Self::in_zones(size, 3)
    }

    pub(crate) fn in_zones(size: usize, zones: usize) -> Self {
        let mut fleet = Self::stopped(size, zones);
        // One after another over a whole interval, so that no two beat in step.
        for index in 0..size {
            fleet.start(index);
            fleet.run(seconds(5) / size as u32);
        }
        fleet.run(seconds(1));
        assert!(fleet.is_whole());
        fleet.nodes.iter_mut().for_each(|node| node.log.clear());
        fleet
    }

    pub(crate) fn stopped(size: usize, zones: usize) -> Self {
        let mut rng = Rng::with_seed(size as u64);
        let mut seed = || std::array::from_fn(|_| rng.u8(..));
        let operator = OperatorKey::from_bytes(&seed()).unwrap();
        let nodes: Vec<_> =
            (0..size).map(|n| Node::new(format!("node-{n}"), address(n), seed())).collect();

        let zone_names: Vec<_> = (0..zones).map(|zone| format!("zone-{zone}")).collect();
        let mut zone_of_next = zone_names.iter().map(String::as_str).cycle();
        let rings =
            rings(nodes.iter().map(|it| Member { name: &it.name, zone: zone_of_next.next() }));
        let index = |name: &&str| name["node-".len()..].parse().unwrap();
        Self {
            peers: nodes
                .iter()
                .map(|node| rings[&*node.name].iter().map(index).collect())
                .collect(),
            now: Time::ZERO,
            nodes,
            operator,
            loss: 0.0,
            cut: |_, _| false,
            status_writes: 0,
            tap: None,
            rng,
            routes: HashMap::new(),
            wire: VecDeque::new(),
            timers: BinaryHeap::new(),
            armed: vec![Time::MAX; size],
            published: vec![Vec::new(); size],
        }
    }

    /// Starts or restarts a node at its address.
    pub(crate) fn start(&mut self, index: usize) {
        self.routes.insert(self.nodes[index].address, index);
        self.nodes[index].boot(self.now, BootId(self.rng.u64(..).to_le_bytes()));
        let keys = vec![self.operator.public()];
        self.act(index, |node, now| {
            node.detector.announce(now, Announcement::Incarnation(node.incarnation));
            node.gossip.trust(&mut node.detector, keys);
        });
        self.list_peers(index);
    }

    /// Gives a node its peers' current keys and addresses, as the operator would.
    pub(crate) fn list_peers(&mut self, index: usize) {
        let contacts = self.peers[index].iter().map(|&peer| self[peer].contact()).collect();
        self.act(index, |node, now| {
            assert_eq!(node.detector.set_peers(now, &node.key, contacts), [])
        });
    }

    /// Restarts a node at another address, of which its peers are not told.
    pub(crate) fn restart_at(&mut self, index: usize, address: SocketAddr) {
        self.routes.remove(&std::mem::replace(&mut self.nodes[index].address, address));
        self.start(index);
    }

    pub(crate) fn kill(&mut self, index: usize) {
        self.nodes[index].process = Process::Dead;
    }

    /// Freezes a node while the rest run on.
    pub(crate) fn pause(&mut self, index: usize, length: Duration) {
        self.nodes[index].process = Process::Paused(Vec::new());
        self.run(length);
        let paused = std::mem::replace(&mut self.nodes[index].process, Process::Running);
        // The harder order: the timers fire before the socket is read.
        self.act(index, |node, now| node.detector.handle_timeout(now));
        if let Process::Paused(waiting) = paused {
            waiting.into_iter().for_each(|datagram| self.deliver(index, datagram));
        }
    }

    pub(crate) fn announce(&mut self, index: usize, announcement: Announcement) {
        self.act(index, |node, now| node.detector.announce(now, announcement));
    }

    /// Hands one node a bulletin that revokes 64 tasks and has this many generations.
    pub(crate) fn publish(&mut self, index: usize, epoch: u64, version: u64, plugins: u64) {
        let table = Generations((0..plugins).map(|n| (Id::of(n.to_le_bytes()), version)).collect());
        let (leader, node_count) = (Id::of("operator"), self.nodes.len() as u32);
        let digest = StateDigest { epoch, version, leader, node_count, generations: table.hash() };
        let revoked = (0..64).map(|n| Id::of(format!("task-{n}"))).collect();
        let bulletin = self.operator.sign(Notice { digest, revoked });
        self.act(index, |node, now| {
            node.gossip.publish(now, &mut node.detector, bulletin, table).unwrap();
        });
    }

    /// Does something on a node at its own time, then sends its packets and arms its timer.
    pub(crate) fn act(&mut self, index: usize, action: impl FnOnce(&mut Node, Time)) {
        let node = &mut self.nodes[index];
        action(node, self.now - node.started);

        while let Some(Transmit { to, packet }) = node.detector.poll_transmit() {
            assert!(packet.len() <= MAX_PACKET);
            let receiver = self.routes.get(&to).filter(|&&receiver| !(self.cut)(index, receiver));
            if let Some(&receiver) = receiver.filter(|_| self.rng.f64() >= self.loss) {
                self.wire.push_back((self.now + HOP, receiver, (node.address, packet)));
            }
        }
        while let Some(event) = node.detector.poll_event() {
            node.log.push((self.now, event.peer, event.change));
        }

        let suspicions = node.detector.peers().iter().map(Peer::suspicion);
        let published = &mut self.published[index];
        published.resize(suspicions.len(), None);
        if !suspicions.clone().eq(published.iter().copied()) {
            *published = suspicions.collect();
            self.status_writes += 1;
        }

        let deadline = node.detector.poll_timeout().map(|at| (node.started + at).max(self.now));
        if let Some(deadline) = deadline.filter(|deadline| *deadline < self.armed[index]) {
            self.armed[index] = deadline;
            self.timers.push(Reverse((deadline, index)));
        }
    }

    pub(crate) fn deliver(&mut self, index: usize, datagram: Datagram) {
        if let Some(tap) = &mut self.tap {
            tap.push((index, datagram.clone()));
        }
        match &mut self.nodes[index].process {
            Process::Running => self.act(index, |node, now| node.receive(now, &datagram)),
            Process::Paused(waiting) => waiting.push(datagram),
            Process::Dead => {}
        }
    }

    pub(crate) fn run(&mut self, length: Duration) {
        let end = self.now + length;
        loop {
            let arrival = self.wire.front().map_or(Time::MAX, |(at, ..)| *at);
            let alarm = self.timers.peek().map_or(Time::MAX, |Reverse((at, _))| *at);
            self.now = end.min(arrival).min(alarm);
            if self.now == arrival {
                let (_, index, datagram) = self.wire.pop_front().unwrap();
                self.deliver(index, datagram);
            } else if self.now == alarm {
                self.fire_timer();
            } else {
                return;
            }
        }
    }

    fn fire_timer(&mut self) {
        let Reverse((at, index)) = self.timers.pop().unwrap();
        if self.armed[index] == at {
            self.armed[index] = Time::MAX;
            if matches!(self[index].process, Process::Running) {
                self.act(index, |node, now| node.detector.handle_timeout(now));
            }
        }
    }

    /// Runs hop by hop until the condition holds, and gives the time that took.
    #[track_caller]
    pub(crate) fn within(&mut self, limit: Duration, holds: impl Fn(&Self) -> bool) -> Duration {
        let start = self.now;
        while !holds(self) {
            assert!(self.now < start + limit, "not within {limit:?}; node 0 saw {:?}", self[0].log);
            self.run(HOP);
        }
        self.now - start
    }

    /// Whether every node has every peer alive, reachable and above suspicion.
    pub(crate) fn is_whole(&self) -> bool {
        self.nodes.iter().all(|node| {
            let (peers, now) = (node.detector.peers(), self.now - node.started);
            node.detector.reachable(now).count() == peers.len()
                && peers.iter().all(|peer| peer.is_alive() && peer.suspicion().is_none())
        })
    }

    pub(crate) fn all_have_bulletin(&self, epoch: u64, version: u64) -> bool {
        let mut digests = self.nodes.iter().map(|node| node.gossip.bulletin().map(|it| it.digest));
        digests.all(|digest| digest.is_some_and(|it| (it.epoch, it.version) == (epoch, version)))
    }

    pub(crate) fn dropped(&self, index: usize, reason: Dropped) -> u64 {
        self[index].detector.traffic().dropped(reason)
    }

    /// The most bytes a second that any node sends over the next while, with IPv4 and UDP headers.
    pub(crate) fn busiest_rate(&mut self, length: Duration) -> f64 {
        let total = |node: &Node| {
            let traffic = node.detector.traffic();
            traffic.sent_bytes + 28 * traffic.sent
        };
        let before: Vec<_> = self.nodes.iter().map(total).collect();
        self.run(length);
        let most = self.nodes.iter().zip(before).map(|(node, before)| total(node) - before).max();
        most.unwrap() as f64 / length.as_secs_f64()
    }
}
