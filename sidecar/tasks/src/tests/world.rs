//! One agent with its host, its disk and the API, in virtual time.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use refit_api::{
    Bulletin, Digest, Disruption, Health, NodeClass, PluginState, Reason, System, TaskPhase,
};
use refit_protocol::{NodeKey, Notice};

use super::{
    peers::Peers,
    server::{Server, operator_key},
};
use crate::{
    Agent, ApiError, Applied, Event, Identity, Now, OnHost, Order, Record, Request, Settings,
};

pub(super) struct World {
    pub(super) agent: Agent,
    pub(super) key: Arc<NodeKey>,
    /// They take effect at the next restart.
    pub(super) settings: Settings,
    pub(super) seed: u64,
    pub(super) now: Now,
    pub(super) api: Server,
    pub(super) is_api_down: bool,
    pub(super) peers: Peers,
    pub(super) host: OnHost,
    /// What the agent has asked for, and not yet got.
    pub(super) pending: VecDeque<Request>,
    pub(super) prepare_fails: Option<Reason>,
    pub(super) install_fails: Option<Reason>,
    /// While it is set, the host has stopped its plugins for a repair or a revert.
    pub(super) are_plugins_stopped: bool,
    /// What the host says that any change needs.
    pub(super) disruption: Disruption,
    /// The answer to the next `Resume`.
    pub(super) resumable: Option<Applied>,
    /// What the next `Verify` finds.
    pub(super) drifted: Vec<String>,
    pub(super) inventory: Digest,
    /// While it is set, every save is lost.
    pub(super) is_disk_full: bool,
    /// While it is set, `Prepare` gets no answer and has fetched this much.
    pub(super) slow_fetch: Option<u64>,
    /// The sidecar dies when it has made this many more saves, and loses the next.
    pub(super) saves_until_death: Option<u32>,
    /// Every change to the API or the host since the last `settle`.
    pub(super) trace: Vec<String>,
    pub(super) disk: Record,
    pub(super) previous: OnHost,
    pub(super) prepared: Option<Box<Order>>,
    pub(super) is_cancelled: bool,
    told: OnHost,
    lapses: u64,
}

fn identity(key: &Arc<NodeKey>) -> Identity {
    Identity {
        node: "node-1".into(),
        system: System {
            arch: "amd64".parse().unwrap(),
            os: "debian".into(),
            os_like: Vec::new(),
            os_version: String::new(),
            kernel: "6".into(),
        },
        class: NodeClass::Server,
        capabilities: Vec::new(),
        key: key.clone(),
        address: "127.0.0.11:9092".into(),
    }
}

impl World {
    /// A sidecar that has just started, on a node with no NodeCapability.
    pub(super) fn new() -> Self {
        let now = Now { uptime: Duration::ZERO, api: Timestamp::constant(1_800_000_000, 0) };
        let (key, settings) = (Arc::new(NodeKey::generate()), Settings::default());
        let mut api = Server::default();
        api.now = now.api;
        Self {
            agent: Agent::new(
                identity(&key),
                settings.clone(),
                Record::default(),
                OnHost::new(),
                0,
                now,
            ),
            key,
            settings,
            seed: 0,
            now,
            api,
            is_api_down: false,
            peers: Peers::default(),
            host: OnHost::new(),
            pending: VecDeque::new(),
            prepare_fails: None,
            install_fails: None,
            are_plugins_stopped: false,
            disruption: Disruption::None,
            resumable: None,
            drifted: Vec::new(),
            inventory: Digest::sha256(b""),
            is_disk_full: false,
            slow_fetch: None,
            saves_until_death: None,
            trace: Vec::new(),
            disk: Record::default(),
            previous: BTreeMap::new(),
            prepared: None,
            is_cancelled: false,
            told: OnHost::new(),
            lapses: 0,
        }
    }

    pub(super) fn registered() -> Self {
        let mut world = Self::new();
        world.api.create_node();
        world.settle();
        world
    }

    /// Task `t1` has installed version 1 of `motd`.
    pub(super) fn with_motd() -> Self {
        let mut world = Self::registered();
        world.api.dispatch("t1", "motd", Some("1"));
        world.settle();
        world
    }

    pub(super) fn motd(&self) -> PluginState {
        self.api.status().plugin("motd").unwrap().clone()
    }

    /// Kills the sidecar and starts it again.
    pub(super) fn restart(&mut self) {
        self.pending.clear();
        self.api.watch.clear();
        self.api.notify();
        (self.prepared, self.saves_until_death) = (None, None);
        self.told = self.host.clone();
        self.disk = serde_json::from_value(serde_json::json!(self.disk)).unwrap();
        let (identity, settings) = (identity(&self.key), self.settings.clone());
        self.agent = Agent::new(
            identity,
            settings,
            self.disk.clone(),
            self.host.clone(),
            self.seed,
            self.now,
        );
        if !self.peers.listed.is_empty() {
            self.tell(Event::Peers(self.peers.listed.clone()));
        }
    }

    /// Starts a sidecar on an empty disk.
    pub(super) fn reimage(&mut self) {
        (self.key, self.disk) = (NodeKey::generate().into(), Record::default());
        (self.host, self.previous) = Default::default();
        self.restart();
    }

    /// Says whether the sidecar lived through it.
    pub(super) fn tell(&mut self, event: Event) -> bool {
        if self.told != self.host {
            self.told = self.host.clone();
            return self.tell(Event::Host(self.host.clone())) && self.tell(event);
        }
        for request in self.agent.handle(event, self.now) {
            match request {
                Request::Save(_) if self.saves_until_death == Some(0) => {
                    self.restart();
                    return false;
                }
                Request::Save(_) if self.is_disk_full => {}
                Request::Save(record) => {
                    self.disk = *record;
                    self.saves_until_death = self.saves_until_death.map(|saves| saves - 1);
                }
                Request::Discard => {
                    self.pending.retain(|request| !is_preparation(request));
                    self.prepared = None;
                }
                Request::StopCollecting => self.pending.retain(|it| *it != Request::Collect),
                Request::CancelInstall => self.is_cancelled = true,
                Request::Release(peer) => drop(self.peers.carrying.remove(&peer.name)),
                Request::Refuse(refusal) => self.peers.refusal = Some(refusal),
                Request::Announce(_) => {}
                request => {
                    self.is_cancelled &= !matches!(request, Request::Install { .. });
                    self.pending.push_back(request);
                }
            }
        }
        true
    }

    pub(super) fn revoke(&mut self, epoch: u64, tasks: &[&str]) {
        let revoked = tasks.iter().map(|task| (*task).into()).collect();
        let notice = Notice::from(&Bulletin { epoch, revoked, ..Bulletin::default() });
        let key = operator_key(epoch);
        self.tell(Event::Bulletin(key.sign(notice).verify(&[key.public()]).ok()));
    }

    pub(super) fn set_health(&mut self, plugin: &str, health: Health) {
        let Some(installed) = self.host.get_mut(plugin) else { return };
        installed.health = health;
        if health == Health::Unhealthy {
            self.lapses += 1;
            installed.lapse = Some((self.lapses, format!("exit {}", self.lapses).into()));
        }
        self.tell(Event::Host(self.host.clone()));
    }

    /// Goes on until the next request is one that `stop_at` picks, which is returned undone.
    fn run(&mut self, stop_at: impl Fn(&Request) -> bool) -> Option<Request> {
        for _ in 0..1000 {
            if !self.is_api_down
                && let Some(event) = self.api.watch.pop_front()
            {
                self.tell(event);
                continue;
            }
            let is_slow = |it: &_| is_preparation(it) && self.slow_fetch.is_some();
            let next = self.pending.iter().position(|request| !is_slow(request))?;
            let request = self.pending.remove(next)?;
            if stop_at(&request) {
                return Some(request);
            }
            let answer = self.perform(request);
            self.tell(answer);
        }
        panic!("the agent never rests: {:?}", self.trace);
    }

    pub(super) fn run_to(&mut self, stop_at: fn(&Request) -> bool) -> Request {
        self.run(stop_at).unwrap()
    }

    /// Does all that needs no time, and gives what changed.
    pub(super) fn settle(&mut self) -> Vec<String> {
        self.wait(0)
    }

    pub(super) fn wait(&mut self, seconds: u64) -> Vec<String> {
        let end = self.now.uptime + Duration::from_secs(seconds);
        self.run(|_| false);
        while self.now.uptime < end {
            self.tick(end);
            self.run(|_| false);
        }
        std::mem::take(&mut self.trace)
    }

    /// Moves to the agent's deadline or to `limit`, whichever is first.
    pub(super) fn tick(&mut self, limit: Duration) {
        let deadline = self.agent.deadline().filter(|deadline| *deadline <= limit);
        let step = deadline.unwrap_or(limit).saturating_sub(self.now.uptime);
        self.now = Now { uptime: self.now.uptime + step, api: self.now.api + step };
        self.api.now = self.now.api;
        if deadline.is_some() {
            self.tell(Event::Deadline { fetched_bytes: self.slow_fetch.unwrap_or_default() });
        }
    }
}

/// The answer to a request to the API server while that server is down.
pub(super) fn unavailable(request: &Request) -> Option<Event> {
    match request {
        Request::ReadTask(_) | Request::WriteTask(_) => {
            Some(Event::Task(Err(ApiError::Unavailable)))
        }
        Request::ReadRevision(_) => Some(Event::Revision(Err(ApiError::Unavailable))),
        Request::WriteStatus(_) => Some(Event::StatusWritten(Err(ApiError::Unavailable))),
        _ => None,
    }
}

pub(super) fn is_preparation(request: &Request) -> bool {
    use Request::{Prepare, PrepareInventory, PrepareRemoval};
    matches!(request, Prepare(_) | PrepareRemoval(_) | PrepareInventory { .. })
}

pub(super) fn is_claim(request: &Request) -> bool {
    matches!(request, Request::WriteTask(task) if task.phase() == TaskPhase::Running)
}

pub(super) fn is_install(request: &Request) -> bool {
    matches!(request, Request::Install { .. })
}

pub(super) fn is_receipt(request: &Request) -> bool {
    matches!(request, Request::WriteTask(task) if task.phase().is_final())
}
