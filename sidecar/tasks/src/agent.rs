//! A sidecar's state machine: it runs one task at a time, undoes revoked installs, and keeps the
//! node's status up to date.

use std::time::Duration;

use fastrand::Rng;
use refit_api::{BadHolder, NodeCapability, Operation, Peer, PluginName, TaskPhase};

use crate::{
    Event, Identity, Now, OnHost, Record, Request, Settings,
    forwarding::{Carrier, Sender, Unsent},
    inbox::Inbox,
    inventory::Inventory,
    plugins::Plugins,
    publisher::Publisher,
    record::Claim,
    report::{Presence, Report, inherited_status},
    retry::Retry,
    run::{Context, End, FinishedTask, Run},
    verification,
};

pub struct Agent {
    identity: Identity,
    settings: Settings,
    presence: Presence,
    inbox: Inbox,
    activity: Activity,
    reverting: Option<PluginName>,
    /// The plugin whose revert was started last.
    last_revert: Option<PluginName>,
    revert_retry: Retry,
    plugins: Plugins,
    inventory: Inventory,
    /// `None` while the node has no NodeCapability, or none has been seen yet.
    report: Option<Report>,
    publisher: Publisher,
    is_published: bool,
    peers: Vec<Peer>,
    unsent: Unsent,
    sender: Sender,
    carrier: Carrier,
    record: Record,
    saved: Record,
    rng: Rng,
    now: Now,
}

/// What the node is doing about a task. It deals with one at a time.
enum Activity {
    Idle,
    Running(Box<Run>),
    /// The task is over, and the stored status does not name it yet.
    Reporting(Box<FinishedTask>),
}

impl Agent {
    /// `saved` is the last [`Request::Save`], of any earlier start. `seed` is for jitter.
    pub fn new(
        identity: Identity,
        settings: Settings,
        saved: Record,
        host: OnHost,
        seed: u64,
        now: Now,
    ) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut record = saved.clone();
        record.reconcile(&host);
        let activity = match &record.claim {
            Some(claim) => {
                Activity::Running(Run::resume(claim, Retry::new(rng.fork()), now).into())
            }
            None => Activity::Idle,
        };
        let mut plugins = Plugins::default();
        plugins.note_change(record.claim.as_ref().and_then(Claim::changes).cloned(), now);
        plugins.observe(host, now);
        Self {
            identity,
            inventory: Inventory::new(settings.inventory_interval),
            settings,
            presence: Presence::default(),
            inbox: Inbox::default(),
            activity,
            reverting: None,
            last_revert: None,
            revert_retry: Retry::new(rng.fork()),
            plugins,
            report: None,
            publisher: Publisher::new(Retry::new(rng.fork())),
            is_published: false,
            peers: Vec::new(),
            unsent: Unsent::default(),
            sender: Sender::new(record.carriers.clone(), Retry::new(rng.fork())),
            carrier: Carrier::default(),
            record,
            saved,
            rng,
            now,
        }
    }

    /// Takes an event, and gives what to do about it, in order.
    #[must_use]
    pub fn handle(&mut self, event: Event, now: Now) -> Vec<Request> {
        self.now = now;
        let mut requests = Vec::new();
        let draining_for = || self.run()?.draining_for().cloned();
        let changing = self.changing().or_else(|| self.reverting.clone()).or_else(draining_for);
        self.plugins.note_change(changing, now);
        self.learn(event, &mut requests);
        self.advance(&mut requests);
        if !self.presence.is_stopping {
            self.forward(&mut requests);
        }
        if self.saved != self.record {
            self.saved = self.record.clone();
            requests.insert(0, Request::Save(self.record.clone().into()));
        }
        requests
    }

    /// The uptime at which [`Event::Deadline`] is due, unless another event comes first.
    pub fn deadline(&self) -> Option<Duration> {
        let run = self.run().map(Run::deadlines).unwrap_or_default();
        let others = [
            self.publisher.deadline(),
            self.revert_retry.deadline(),
            self.inventory.deadline(),
            self.sender.deadline(),
        ];
        let all = run.into_iter().chain(others).flatten().chain(self.plugins.deadlines());
        all.chain(self.carrier.deadlines()).filter(|at| *at > self.now.uptime).min()
    }

    /// What heartbeats should carry. `None` until the node's object has been seen.
    pub fn incarnation(&self) -> Option<u64> {
        Some(self.presence.incarnation).filter(|incarnation| *incarnation > 0)
    }

    /// Whether the stored status is up to date.
    pub fn is_published(&self) -> bool {
        self.is_published
    }

    pub fn has_task(&self) -> bool {
        self.run().is_some()
    }

    /// Whether the sidecar may exit after [`Event::Stop`]: its last status is stored, or it has no
    /// NodeCapability to write to.
    pub fn is_stopped(&self) -> bool {
        self.presence.is_stopping && (self.is_published || self.report.is_none())
    }

    fn learn(&mut self, event: Event, requests: &mut Vec<Request>) {
        let now = self.now;
        let run = match &mut self.activity {
            Activity::Running(run) => Some(run),
            Activity::Idle | Activity::Reporting(_) => None,
        };
        match (event, run) {
            (Event::StatusWritten(answer), _) => self.publisher.on_written(answer, now),
            // Later events are ignored, since the stop itself causes them: services exit, and an
            // install is cut short.
            _ if self.presence.is_stopping => {}
            (Event::Stop, _) => self.stop(),
            (Event::Node(Some(node)), _) => self.observe(&node),
            (Event::Node(None), _) => {
                self.report = None;
                self.inbox.clear();
                self.peers.clear();
            }
            (Event::Peers(peers), _) => self.peers = peers,
            (Event::Offer { caller, statements }, _) => {
                let is_cut_off = self.unsent.cut_off_at().is_some_and(|at| at <= now.uptime);
                let taken = self.carrier.accept(&caller, statements, &self.peers, is_cut_off, now);
                requests.extend(taken.err().map(Request::Refuse));
            }
            (Event::Offered { is_stored }, _) => self.sender.on_offered(is_stored, now),
            (Event::Host(host), _) => self.plugins.observe(host, now),
            (Event::KeptOff(plugins), _) => self.presence.kept_off = plugins,
            (Event::Rebooting(is_rebooting), _) => self.presence.is_rebooting = is_rebooting,
            (Event::Collected(hash), _) => self.inventory.on_collected(hash, now),
            (Event::Suspicions(suspicions), _) => self.presence.suspicions = suspicions,
            (Event::BadHolder { node, digest }, _) => {
                if let Some(report) = &mut self.report {
                    report.record_bad_holder(BadHolder { node, digest, at: now.api });
                }
            }
            (Event::Bulletin(bulletin), _) => self.inbox.set_bulletin(bulletin),
            (Event::Reverted(result), _) => match (self.reverting.take(), result) {
                (Some(plugin), Ok(())) => {
                    self.record.forget_install(&plugin);
                    self.revert_retry.reset();
                    self.inventory.on_change(now);
                }
                _ => self.revert_retry.back_off(now.uptime),
            },
            (Event::Checked { plugin, has_verdict }, _) => {
                self.plugins.on_checked(&plugin, has_verdict, self.changing().as_ref(), now);
            }
            (Event::Deadline { fetched_bytes }, Some(run)) => run.on_progress(fetched_bytes),
            (Event::Task(answer), Some(run)) => run.on_task(answer, now),
            (Event::Revision(answer), Some(run)) => run.on_revision(answer, now),
            (Event::Prepared(result), Some(run)) => run.on_prepared(result),
            (Event::Applied(result) | Event::Resumed(Some(result)), Some(run)) => {
                run.on_applied();
                self.record.finish(result);
                self.inventory.on_change(now);
            }
            (Event::Resumed(None), Some(run)) => {
                run.on_nothing_to_resume();
                self.record.recover(self.plugins.host());
            }
            (Event::Verified(repairs), Some(_)) => {
                let result = verification::judge(repairs, self.plugins.host());
                self.learn(Event::Applied(result), requests);
            }
            (_, None) => {}
        }
    }

    fn observe(&mut self, node: &NodeCapability) {
        let incarnation = &mut self.presence.incarnation;
        let report = match &mut self.report {
            Some(report) if report.is_for(node) => report,
            report => {
                let stored = inherited_status(node, &self.identity);
                *incarnation = stored.incarnation.max(*incarnation) + 1;
                self.plugins.adopt(&stored.plugins, self.now);
                self.inventory.adopt(stored.inventory.clone());
                self.inbox.clear();
                self.publisher.skip_backoff();
                report.insert(Report::new(node, stored))
            }
        };
        if report.observe(node, *incarnation) {
            *incarnation += 1;
        }
        self.inbox.observe(&node.spec);
        self.peers.clone_from(&node.spec.peers);
        self.publisher.observe(node, self.now);
    }

    fn stop(&mut self) {
        self.presence.is_stopping = true;
        self.publisher.skip_backoff();
        if self.run().is_some_and(Run::is_in_attempt)
            && let Some(claim) = &mut self.record.claim
        {
            claim.starts -= 1;
        }
    }

    fn advance(&mut self, requests: &mut Vec<Request>) {
        loop {
            if !self.presence.is_stopping {
                self.revert_if_revoked(requests);
                self.run_tasks(requests);
                self.schedule_inventory(requests);
            }
            self.is_published = self.publish(requests);
            let (Activity::Reporting(finished), true) = (&mut self.activity, self.is_published)
            else {
                return;
            };
            if let Some(answer) = finished.answer.take() {
                self.record.answers.remember(answer);
            }
            self.record.claim = None;
            self.activity = Activity::Idle;
        }
    }

    fn schedule_inventory(&mut self, requests: &mut Vec<Request>) {
        let is_host_busy = |run: &Run| run.is_applying() || run.is_collecting();
        if self.reverting.is_some() || self.run().is_some_and(is_host_busy) {
            self.inventory.cancel_collection(requests);
        } else if matches!(self.activity, Activity::Idle) {
            self.inventory.start_if_due(self.now, requests);
        }
    }

    fn revert_if_revoked(&mut self, requests: &mut Vec<Request>) {
        if self.reverting.is_none()
            && !self.run().is_some_and(Run::is_applying)
            && self.revert_retry.is_due(self.now.uptime)
            && let Some(plugin) = self.next_to_revert()
        {
            (self.reverting, self.last_revert) = (Some(plugin.clone()), Some(plugin.clone()));
            requests.push(Request::Revert(plugin));
        }
    }

    /// Revoked plugins take turns, so that one whose revert keeps failing holds up no other.
    fn next_to_revert(&self) -> Option<PluginName> {
        let revoked = self.record.installs().filter(|(_, task)| self.inbox.revokes(task));
        let has_had_its_turn = |plugin: &&PluginName| Some(*plugin) <= self.last_revert.as_ref();
        revoked.map(|(plugin, _)| plugin).min_by_key(has_had_its_turn).cloned()
    }

    fn run_tasks(&mut self, requests: &mut Vec<Request>) {
        loop {
            if matches!(self.activity, Activity::Idle)
                && let Some(dispatch) = self.inbox.take_new()
            {
                let retry = Retry::new(self.rng.fork());
                self.activity = Activity::Running(Run::new(dispatch, retry, self.now).into());
            }
            let Activity::Running(run) = &mut self.activity else { return };
            let mut context = Context {
                identity: &self.identity,
                settings: &self.settings,
                inbox: &self.inbox,
                host: self.plugins.host(),
                is_reverting: self.reverting.is_some(),
                now: self.now,
                record: &mut self.record,
                requests,
            };
            self.activity = match run.advance(&mut context) {
                None => return,
                Some(End::Dropped) => Activity::Idle,
                Some(End::Rejected(rejection)) => {
                    if let Some(report) = &mut self.report {
                        report.reject(rejection);
                    }
                    Activity::Idle
                }
                Some(End::Finished(finished)) => {
                    if let Some(hash) = finished.inventory.clone() {
                        self.inventory.on_collected(hash, self.now);
                    }
                    Activity::Reporting(finished)
                }
            };
        }
    }

    /// Says whether the stored status is up to date.
    fn publish(&mut self, requests: &mut Vec<Request>) -> bool {
        let (changing, forwarded) = (self.changing(), self.carrier.show(self.now));
        let Some(report) = &mut self.report else { return false };
        if let Activity::Reporting(finished) = &self.activity
            && report.record_task(&finished.task, finished.outcome.as_ref())
            && let Some(outcome) = &finished.outcome
            && (outcome.operation, outcome.phase) == (Operation::Install, TaskPhase::Succeeded)
        {
            self.plugins.clear_lapses(&outcome.plugin);
        }
        if !self.presence.is_rebooting {
            self.plugins.refresh(changing.as_ref(), self.now);
        }
        if !self.presence.is_stopping {
            let asked = report.health_requests();
            self.plugins.start_checks(asked, changing.as_ref(), self.now, requests);
        }
        let (plugins, inventory) = (self.plugins.states(), self.inventory.hash());
        let status = report.status(&self.identity, plugins, inventory, forwarded, &self.presence);
        self.publisher.publish(status, self.now, requests)
    }

    /// Asks a peer to store the receipt and lapses that have waited too long for the API server.
    fn forward(&mut self, requests: &mut Vec<Request>) {
        let receipt = self.run().and(self.record.claim.as_ref()).and_then(Claim::statement);
        let changing = self.changing().filter(|_| receipt.is_none());
        let Self { identity, presence, peers, unsent, now, .. } = self;
        let is_news = |plugin: &_| !presence.is_rebooting && changing.as_ref() != Some(plugin);
        unsent.notice_lapses(&self.plugins, is_news, *now);
        unsent.update(receipt, self.is_published, *now);
        requests.extend(self.sender.advance(unsent, identity, peers, &presence.suspicions, *now));
        self.record.carriers.clone_from(self.sender.asked());
    }

    /// The plugin that the claimed task changes. Its entry in the status stays as it is until the
    /// write that names the task.
    fn changing(&self) -> Option<PluginName> {
        self.run().and(self.record.claim.as_ref())?.changes().cloned()
    }

    fn run(&self) -> Option<&Run> {
        match &self.activity {
            Activity::Running(run) => Some(run),
            Activity::Idle | Activity::Reporting(_) => None,
        }
    }
}
