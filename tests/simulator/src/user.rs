//! What people do with kubectl. Every edit is one that the API accepts.

use kube::{ResourceExt, core::DynamicObject};
use refit_api::{Controls, NodeCapability, Operation, SyncTask, SyncTaskSpec};
use serde_json::{Value, json};

use crate::{
    api::Release,
    scenario::Sabotage,
    world::{Id, World, host::BAD_KINDS},
};

impl World {
    fn some_plugin(&mut self) -> &'static str {
        self.pick(self.user.plugins)
    }

    /// The plainest release: no steps, and for every node.
    pub(crate) fn plain_spec(&self, version: &str) -> Value {
        let is_inflated = self.scenario.sabotage == Some(Sabotage::InflatedBudget);
        json!({
            "version": version,
            "files": [{"path": "/etc/plugin", "content": ""}],
            "health": {"timeout": "5s"},
            "rollout": {
                "maxUnavailable": self.user.budget + usize::from(is_inflated),
                "steps": [],
                "breaker": {"observationWindow": format!("{}s", self.user.window.as_secs())},
            },
        })
    }

    pub(crate) fn apply(&mut self, plugin: &str, spec: Value) {
        self.note("user", || format!("applies {plugin} {spec}"));
        self.api.create(plugin, Release::default()).ok();
        let edit = |release: &mut Release| {
            release.spec = spec;
            *release.metadata.generation.get_or_insert_default() += 1;
        };
        self.api.update(plugin, None, edit).expect("the release exists");
    }

    /// Few versions, so that earlier ones come back.
    pub(crate) fn apply_new_version(&mut self) {
        let kind = if self.rng.bool() { "good" } else { self.pick(BAD_KINDS) };
        let (version, plugin) = (format!("{kind}-{}", self.rng.u8(1..4)), self.some_plugin());
        self.apply_version(plugin, &version);
    }

    /// Mostly the stable one, as a revert in Git would.
    pub(crate) fn apply_earlier_version(&mut self) {
        let plugin = self.some_plugin();
        let Some(status) = self.api.releases.get(plugin).map(|it| it.status.clone()) else {
            return;
        };
        let stable = status.stable_revision.as_ref().and_then(|it| status.entry(it));
        if let Some(entry) = stable.filter(|_| !self.one_in(4)).or(self.rng.choice(&status.history))
        {
            self.apply_version(plugin, &entry.version);
        }
    }

    pub(crate) fn apply_version(&mut self, plugin: &str, version: &str) {
        let mut spec = self.plain_spec(version);
        // A variation goes with the version if it is part of the revision.
        if version.ends_with('2') && self.scenario.seed.is_multiple_of(3) {
            spec["disruption"] = json!("Drain");
        }
        if version.ends_with('2') && self.scenario.seed.is_multiple_of(2) {
            let source = json!({"urls": ["https://example.com/a"], "digest": "ab".repeat(32)});
            spec["artifacts"] = json!([{"name": "a", "sources": [source]}]);
            spec["files"] = json!([{"path": "/bin/plugin", "from": {"artifact": "a"}}]);
        }
        if version.ends_with('3') && self.scenario.seed % 5 < 3 {
            spec["disruption"] = json!("Reboot");
        }
        if !version.ends_with('1') && self.scenario.seed % 7 < 3 {
            let files = json!([{"path": "/etc/plugin", "content": "for containerd 2"}]);
            spec["variants"] = json!([{"when": {"runtimeVersion": ">=2"}, "files": files}]);
        }
        let rollout = &mut spec["rollout"];
        if !self.one_in(3) {
            let canary = json!({"nodes": 1, "bake": self.pick(&["3s", "15s", "60s"])});
            let half = json!({"nodes": "50%", "bake": "15s"});
            rollout["steps"] = if self.one_in(3) { json!([canary, half]) } else { json!([canary]) };
        }
        if self.one_in(6) {
            rollout["onFailure"] = json!("Halt");
        }
        if self.one_in(6) {
            rollout["offlineTTL"] = json!("30s");
        }
        if self.one_in(8) {
            rollout["breaker"]["resetAfter"] = json!("20s");
        }
        if self.one_in(10) {
            spec["nodeSelector"] = json!({"matchLabels": {"pool": "a"}});
        }
        spec["suspend"] = json!(self.one_in(12));
        self.apply(plugin, spec);
    }

    pub(crate) fn use_a_control(&mut self) {
        let controls = [Controls::RETRY, Controls::ABORT, Controls::ROLLBACK, Controls::PROMOTE];
        let control = controls[self.pick(&[0, 0, 1, 1, 2, 2, 3])];
        let plugin = self.some_plugin();
        self.control(plugin, control);
    }

    pub(crate) fn control(&mut self, plugin: &str, control: &str) {
        self.note("user", || format!("gives {plugin} {control}"));
        let annotate = |release: &mut Release| {
            let revision = release.status.revision.as_deref().unwrap_or_default();
            let annotations = release.metadata.annotations.get_or_insert_default();
            let value =
                Controls::next_value(annotations.get(control).map(String::as_str), revision);
            annotations.insert(control.into(), value);
        };
        self.api.update(plugin, None, annotate).ok();
    }

    pub(crate) fn delete_release(&mut self) {
        let plugin = self.some_plugin();
        self.note("user", || format!("deletes {plugin}"));
        self.api.delete::<Release>(plugin, None).ok();
    }

    pub(crate) fn relabel(&mut self, id: Id) {
        let pool = self.pick(&["a", "b"]);
        let label =
            |node: &mut DynamicObject| _ = node.labels_mut().insert("pool".into(), pool.into());
        self.api.update(&self.machines[id].name, None, label).ok();
    }

    pub(crate) fn ask_to_verify(&mut self, id: Id) {
        let name = format!("verify-{}", self.api.version);
        let spec = SyncTaskSpec::new(self.machines[id].name.clone(), Operation::Verify, None);
        let task = SyncTask { status: Some(Default::default()), ..SyncTask::new(&name, spec) };
        self.api.create(&name, task).expect("the name is new");
    }

    /// The node's latest.
    pub(crate) fn delete_task(&mut self, id: Id) {
        let tasks =
            self.api.tasks.values().filter(|it| it.spec.node_name == self.machines[id].name);
        if let Some(task) = tasks.max_by_key(|it| it.spec.sequence).map(|it| it.id()) {
            self.note("user", || format!("deletes {task}"));
            self.api.delete::<SyncTask>(&task, None).ok();
            self.user.deleted_tasks.push(task);
        }
    }

    pub(crate) fn delete_record(&mut self, id: Id) {
        let name = self.machines[id].name.clone();
        self.note("user", || format!("deletes the NodeCapability of {name}"));
        self.api.delete::<NodeCapability>(&name, None).ok();
    }
}
