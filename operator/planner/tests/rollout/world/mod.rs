//! A model of the API server and the nodes, around the real planner.

mod api;
mod guarantees;
mod node;
mod probes;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::DynamicObject;
use refit_api::{
    Health, HoldReason, Lapse, NodeName, Phase, PluginReleaseStatus, PluginState, SETTINGS,
    SyncTask, TaskPhase,
};
use refit_planner::{
    DrainState, Event, Fleet, Leader, Object, Plan, Planner, Query, Reading, Report, Settings,
};
use refit_protocol::OperatorKey;
use serde_json::{Value, from_value, json};

pub(crate) use self::{api::merge, node::Host};

pub(crate) const PLUGIN: &str = "tool";
pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const MINUTE: Duration = Duration::from_mins(1);
pub(crate) const HOUR: Duration = Duration::from_hours(1);

pub(crate) struct World {
    pub(crate) fleet: Fleet,
    pub(crate) hosts: BTreeMap<NodeName, Host>,
    pub(crate) events: Vec<Event>,
    pub(crate) writes: usize,
    pub(crate) now: Timestamp,
    /// Every claim of an install so far: node and version.
    pub(crate) claims: Vec<(NodeName, String)>,
    /// What Prometheus answers, and what it was last asked.
    pub(crate) samples: Result<Vec<f64>, refit_api::Message>,
    pub(crate) last_query: Option<Query>,
    pub(crate) drain: DrainState,
    /// They take effect at a failover.
    pub(crate) settings: Settings,
    /// The round that each probe is at, and when it began unless it has been answered.
    probes: BTreeMap<u64, (u32, Option<Timestamp>)>,
    pub(crate) refuses_probes: bool,
    /// The node of each probe so far.
    pub(crate) probed: Vec<NodeName>,
    releases: BTreeMap<String, DynamicObject>,
    planner: Planner,
    leader: Leader,
}

/// A spec with default settings. The version says how it behaves on a host: see [`Host`].
pub(crate) fn spec(version: &str) -> Value {
    json!({
        "version": version,
        "artifacts": [{"name": "tool", "sources": [
            {"urls": ["https://example.com/tool"], "digest": "ab".repeat(32)},
        ]}],
        "files": [{"path": "/bin/tool", "from": {"artifact": "tool"}}],
    })
}

/// `base`, with each top-level field of `fields` in place of its own.
pub(crate) fn with(mut base: Value, fields: Value) -> Value {
    base.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    base
}

/// A spec with no steps.
pub(crate) fn direct(version: &str, budget: u32) -> Value {
    with(spec(version), json!({"rollout": {"steps": [], "maxUnavailable": budget}}))
}

fn planner(settings: &Settings, leader: &Leader, now: Timestamp) -> Planner {
    Planner::new(settings.clone(), leader.clone(), now)
}

impl World {
    pub(crate) fn new(nodes: usize) -> Self {
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let leader = Leader { name: "a".into(), epoch: 1, key: Arc::new(OperatorKey::generate()) };
        let mut world = Self {
            fleet: Fleet::default(),
            hosts: BTreeMap::new(),
            events: Vec::new(),
            writes: 0,
            now,
            claims: Vec::new(),
            samples: Ok(Vec::new()),
            last_query: None,
            drain: DrainState::Done,
            releases: BTreeMap::new(),
            planner: planner(&Settings::default(), &leader, now),
            settings: Settings::default(),
            probes: BTreeMap::new(),
            refuses_probes: false,
            probed: Vec::new(),
            leader,
        };
        world.config_map(SETTINGS, "{}");
        (0..nodes).for_each(|i| world.add_node(&format!("n{i}")));
        world.run(10 * SECOND);
        world
    }

    /// A fleet on which `spec` has become stable, with its history forgotten.
    pub(crate) fn settled_on(nodes: usize, spec: Value) -> Self {
        let mut world = Self::new(nodes);
        world.apply(spec);
        world.run(HOUR);
        assert_eq!(world.phase(), Phase::Healthy);
        assert_eq!(world.status().stable_revision, world.status().revision);
        world.claims.clear();
        world
    }

    pub(crate) fn add_node(&mut self, name: &str) {
        self.hosts.insert(name.into(), Host::default());
        self.change(name, |_| {});
    }

    pub(crate) fn change(&mut self, name: &str, change: impl FnOnce(&mut Host)) {
        let host = self.hosts.get_mut(name).unwrap();
        change(host);
        let mut node = host.object.clone();
        let ready =
            json!({"type": "Ready", "status": if host.is_ready { "True" } else { "False" }});
        merge(&mut node, json!({"metadata": {"name": name}, "status": {"conditions": [ready]}}));
        self.fleet.insert(Object::Node(from_value(node).unwrap()));
    }

    pub(crate) fn label(&mut self, name: &str, key: &str, value: &str) {
        self.change(name, |host| host.object["metadata"]["labels"][key] = json!(value));
    }

    pub(crate) fn config_map(&mut self, (name, key): (&str, &str), value: &str) {
        let object = json!({"metadata": {"name": name}, "data": {key: value}});
        self.fleet.insert(Object::ConfigMap(from_value(object).unwrap()));
    }

    pub(crate) fn set_online(&mut self, name: &str, is_online: bool) {
        self.change(name, |host| (host.is_ready, host.is_connected) = (is_online, is_online));
    }

    pub(crate) fn delete_node(&mut self, name: &str) {
        self.hosts.remove(name);
        self.fleet.nodes.remove(name);
    }

    pub(crate) fn names(&self) -> Vec<NodeName> {
        self.hosts.keys().cloned().collect()
    }

    pub(crate) fn apply(&mut self, spec: Value) {
        self.apply_named(PLUGIN, spec);
    }

    pub(crate) fn apply_named(&mut self, name: &str, spec: Value) {
        let metadata =
            json!({"name": name, "uid": format!("{name}-{}", self.now), "generation": 0});
        let blank = || serde_json::from_value(json!({"metadata": metadata})).unwrap();
        self.releases.entry(name.into()).or_insert_with(blank);
        self.edit_release(name, |release| {
            release.data["spec"] = spec;
            *release.metadata.generation.as_mut().unwrap() += 1;
        });
    }

    /// Gives a control for the current revision, with a value that is new.
    pub(crate) fn control(&mut self, key: &str) {
        let value = format!("{}/{}", self.status().revision.as_ref().unwrap(), self.now);
        self.annotate(key, &value);
    }

    pub(crate) fn annotate(&mut self, key: &str, value: &str) {
        self.edit_release(PLUGIN, |release| {
            release.metadata.annotations.get_or_insert_default().insert(key.into(), value.into());
        });
    }

    pub(crate) fn delete_release(&mut self) {
        self.delete_named(PLUGIN);
    }

    pub(crate) fn delete_named(&mut self, name: &str) {
        let now = Time(self.now);
        self.edit_release(name, |release| release.metadata.deletion_timestamp = Some(now));
    }

    pub(crate) fn fail_over(&mut self) {
        self.leader.epoch += 1;
        self.planner = planner(&self.settings, &self.leader, self.now);
    }

    pub(crate) fn run(&mut self, duration: Duration) {
        self.run_until(duration, |_| false);
    }

    /// Stops as soon as `done` holds, which is checked whenever the operator or a node has written.
    #[track_caller]
    pub(crate) fn wait_for(&mut self, done: impl Fn(&Self) -> bool) {
        assert!(self.run_until(24 * HOUR, done), "timed out at {:#?}", self.status());
    }

    fn run_until(&mut self, duration: Duration, done: impl Fn(&Self) -> bool) -> bool {
        let (end, mut rounds) = (self.now + duration, 0);
        loop {
            let (has_acted, wake_at) = self.operate();
            if done(self) {
                return true;
            }
            let (has_answered, busy_until) = self.step_nodes();
            if done(self) {
                return true;
            }
            rounds += 1;
            assert!(rounds < 10_000, "planning never comes to rest: {:#?}", self.status());
            if has_acted || has_answered {
                continue;
            }
            if self.now == end {
                return false;
            }
            (self.now, rounds) =
                (wake_at.into_iter().chain(busy_until).fold(end, Timestamp::min), 0);
        }
    }

    fn operate(&mut self) -> (bool, Option<Timestamp>) {
        let plan = self.planner.plan(&self.fleet, self.now);
        let (has_seen, next_answer) = self.run_probes(&plan.probes);
        let has_acted = self.run_jobs(&plan) || has_seen || !plan.actions.is_empty();
        for action in plan.actions {
            self.check_before(&action);
            self.carry_out(action);
        }
        (has_acted, plan.wake_at.into_iter().chain(next_answer).min())
    }

    /// True if any reported.
    fn run_jobs(&mut self, plan: &Plan) -> bool {
        self.fleet.follow(plan);
        let mut reports = Vec::new();
        let ended = self.fleet.tasks.values().filter(|task| task.phase().is_final());
        let unaudited = ended.map(SyncTask::nonce).filter(|it| !self.fleet.audited().contains(*it));
        reports.extend(unaudited.map(|nonce| Report::Audited(vec![nonce.into()])));
        for query in plan
            .queries
            .iter()
            .filter(|it| self.last_query.as_ref().is_none_or(|last| last.tick != it.tick))
            .collect::<Vec<_>>()
        {
            let reading = query.tick.map(|tick| Reading { tick, samples: self.samples.clone() });
            reports.extend(reading.map(|reading| Report::Reading { key: query.key, reading }));
            self.last_query = Some(query.clone());
        }
        let has_news =
            !reports.is_empty() || !plan.drains.is_empty() && self.drain == DrainState::Done;
        reports.extend(
            plan.drains
                .iter()
                .map(|it| Report::Drain { task: it.task.clone(), state: self.drain.clone() }),
        );
        reports.into_iter().for_each(|report| self.fleet.report(report));
        has_news
    }

    pub(crate) fn status(&self) -> &PluginReleaseStatus {
        &self.fleet.releases[PLUGIN].status
    }

    pub(crate) fn phase(&self) -> Phase {
        self.status().phase.unwrap_or(Phase::Progressing)
    }

    pub(crate) fn hold(&self) -> Option<HoldReason> {
        self.status().hold.as_ref().map(|hold| hold.reason)
    }

    pub(crate) fn version_on(&self, node: &str) -> Option<&str> {
        Some(&self.fleet.node_capabilities[node].status.as_ref()?.plugin(PLUGIN)?.version)
    }

    pub(crate) fn stable_version(&self) -> Option<&str> {
        Some(&self.status().entry(self.status().stable_revision.as_ref()?)?.version)
    }

    pub(crate) fn plugin_on(&mut self, node: &str) -> &mut PluginState {
        let status = self.fleet.node_capabilities.get_mut(node).unwrap().status.as_mut().unwrap();
        status.plugins.iter_mut().find(|it| *it.name == *PLUGIN).unwrap()
    }

    pub(crate) fn fall_ill(&mut self, node: &str) {
        let lapse = Lapse::new(self.now, "no answer");
        let plugin = self.plugin_on(node);
        (plugin.health, plugin.lapse) = (Health::Unhealthy, Some(lapse));
    }

    pub(crate) fn count_on(&self, version: &str) -> usize {
        self.hosts.keys().filter(|node| self.version_on(node) == Some(version)).count()
    }

    /// The nodes that have claimed an install of a version that starts with `prefix`, in order.
    pub(crate) fn touched_by(&self, prefix: &str) -> Vec<NodeName> {
        let claims = self.claims.iter().filter(|(_, version)| version.starts_with(prefix));
        let mut nodes: Vec<_> = claims.map(|(node, _)| node.clone()).collect();
        nodes.dedup();
        nodes
    }

    /// Runs until some node has claimed `version`, and names it.
    pub(crate) fn first_to_claim(&mut self, version: &str) -> NodeName {
        self.wait_for(|world| !world.touched_by(version).is_empty());
        self.touched_by(version).remove(0)
    }

    pub(crate) fn tasks_in(&self, phase: TaskPhase) -> Vec<&SyncTask> {
        self.fleet.tasks.values().filter(|task| task.phase() == phase).collect()
    }
}
