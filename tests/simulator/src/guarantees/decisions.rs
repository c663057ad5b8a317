//! What must hold of the operator's decisions, given what it knew.

use refit_api::{
    Dispatch, Disruption, Health, Liveness, NodeCapability, NodeName, Operation, PluginName,
    PluginReleaseStatus, SyncTask, TaskPhase,
};
use refit_planner::{Action, Fleet, Plan};

use crate::world::{History, World, is_written_off};

impl History {
    pub(crate) fn classify(&mut self, fleet: &Fleet, action: &Action) {
        if let Action::CreateTask { task, .. } = action
            && (goes_back(fleet, task) || self.follows_a_revert(fleet, task))
        {
            self.going_back.insert(task.id());
        }
    }
}

impl World {
    /// For a write that is about to be sent.
    pub(crate) fn check_decision(&mut self, action: &Action) {
        let Some(fleet) = self.operator.view() else { return };
        self.history.classify(fleet, action);
        let mut findings = Vec::new();
        match action {
            Action::CreateTask { task, .. } => {
                let is_uncalled_for =
                    task.spec.operation == Operation::Remove && !self.may_remove(fleet, task);
                findings.push(("G9", self.history.bad_target(fleet, task)));
                findings.push((
                    "G6",
                    is_uncalled_for.then(|| format!("nothing calls for the removal {}", task.id())),
                ));
            }
            Action::WriteNodeCapability { node, spec, .. } => {
                let is_new = |new: &&Dispatch| {
                    let inbox = &fleet.node_capabilities[node].spec.inbox;
                    !inbox.iter().any(|old| (&old.nonce, old.wakes) == (&new.nonce, new.wakes))
                };
                for dispatch in spec.inbox.iter().filter(is_new) {
                    let task = &fleet.tasks[&dispatch.task];
                    let other = in_flight(fleet, node).filter(|it| it.nonce() != task.nonce());
                    findings.push((
                        "G2",
                        other.map(|it| format!("{node} is given {} beside {}", task.id(), it.id())),
                    ));
                    let is_start = task.phase() == TaskPhase::Pending && !dispatch.redelivery;
                    if is_start && !self.history.going_back.contains(&dispatch.task) {
                        findings.push(("G2", over_budget(fleet, task, self.user.budget)));
                        findings.push(("G3", self.past_the_breaker(task)));
                    }
                }
            }
            Action::WriteStatus { release, status, .. } => {
                findings.push(("G8", unobserved(fleet, release, status)));
            }
            _ => {}
        }
        findings.into_iter().for_each(|(guarantee, what)| self.report(guarantee, what));
    }

    fn past_the_breaker(&self, task: &SyncTask) -> Option<String> {
        let status = &self.operator.view()?.releases.get(task.changes()?)?.status;
        is_stopped(status, task)
            .then(|| format!("{} is dispatched with the breaker open", task.id()))
    }

    /// A plan with no writes says that the stored objects are as the planner wants them.
    pub(crate) fn check_plan(&mut self, plan: &Plan) {
        self.note_visible_harm();
        let Some(fleet) = self.operator.view().filter(|_| plan.actions.is_empty()) else { return };
        let mut open = fleet.tasks.values().filter(|task| !task.phase().is_final());
        if let Some((guarantee, what)) = open.find_map(|task| self.out_of_place(fleet, task)) {
            self.report(guarantee, Some(what));
        }
    }

    fn out_of_place(&self, fleet: &Fleet, task: &SyncTask) -> Option<(&'static str, String)> {
        let (name, node) = (task.id(), &task.spec.node_name);
        let status = &fleet.releases.get(task.changes()?)?.status;
        let record = fleet.node_capabilities.get(node)?;
        if is_named(record, task) || is_copy(record, task) {
            return None;
        }
        let is_offered = |it: &&SyncTask| {
            it.phase() == TaskPhase::Pending
                && it.changes() == task.changes()
                && !self.history.going_back.contains(&it.id())
                && fleet
                    .node_capabilities
                    .get(&it.spec.node_name)
                    .is_some_and(|record| !is_named(record, it))
        };
        let is_silent = record.status.as_ref()?.liveness? != Liveness::Online;
        match task.phase() {
            TaskPhase::Pending | TaskPhase::Queued if is_stopped(status, task) => {
                Some(("G3", format!("{name} is not cancelled, though the breaker is open")))
            }
            TaskPhase::Pending if is_silent => {
                Some(("G4", format!("{name} holds a slot for {node}, which is not online")))
            }
            // A reboot that the task announces is no silence.
            TaskPhase::Running if task.spec.disruption == Disruption::Reboot => None,
            TaskPhase::Running if is_silent && task.spec.operation == Operation::Install => {
                let is_counted = status.ledger.as_ref()?.lost_nodes.contains(node)
                    || is_written_off(status, task.spec.attempt.serial);
                let next = fleet.tasks.values().find(is_offered).filter(|_| !is_counted)?.id();
                Some(("G4", format!("{next} goes on, though {node} is silent and not counted")))
            }
            _ => None,
        }
    }
}

/// A removal, or an install that takes a node away from the revision that the spec asks for.
fn goes_back(fleet: &Fleet, task: &SyncTask) -> bool {
    task.changes().is_some_and(|plugin| {
        let status =
            fleet.node_capabilities.get(&task.spec.node_name).and_then(|it| it.status.as_ref());
        let release = &fleet.releases[plugin].status;
        let is_joining = status.is_none_or(|it| it.plugin(plugin).is_none())
            && in_flight(fleet, &task.spec.node_name).is_none_or(|it| it.id() == task.id());
        task.revision().is_none() || task.revision() != release.revision.as_ref() && !is_joining
    })
}

fn is_stopped(status: &PluginReleaseStatus, task: &SyncTask) -> bool {
    status.breaker.is_open()
        && task.revision().is_some()
        && task.revision() == status.revision.as_ref()
}

fn is_named(record: &NodeCapability, task: &SyncTask) -> bool {
    record.status.as_ref().and_then(|it| it.last_nonce.as_deref()) == Some(task.nonce())
}

/// Another object by the name of a task that the node has answered. It can only repeat that answer.
fn is_copy(record: &NodeCapability, task: &SyncTask) -> bool {
    let mut outcomes = record.status.iter().flat_map(|it| &it.outcomes);
    match record.spec.inbox.iter().find(|it| it.nonce == task.nonce()) {
        Some(dispatch) => dispatch.redelivery,
        None => outcomes.any(|it| it.task == task.id()),
    }
}

/// The task that the node may claim, or has claimed and not accounted for.
fn in_flight<'a>(fleet: &'a Fleet, node: &NodeName) -> Option<&'a SyncTask> {
    let record = fleet.node_capabilities.get(node)?;
    let task = fleet.tasks.get(&record.spec.inbox.first()?.task)?;
    let is_open = task.phase() == TaskPhase::Pending
        || task.receipt().is_some() && task.claimed_at().is_some()
        || task.phase() == TaskPhase::Running;
    (is_open && record.spec.inbox[0].nonce == task.nonce() && !is_named(record, task))
        .then_some(task)
}

fn over_budget(fleet: &Fleet, task: &SyncTask, budget: usize) -> Option<String> {
    let plugin = task.changes()?;
    let release = &fleet.releases[plugin].status;
    let status = |node: &NodeName| fleet.node_capabilities.get(node)?.status.as_ref();
    let state = |node: &NodeName| status(node)?.plugin(plugin);
    if state(&task.spec.node_name)
        .is_some_and(|it| it.health == Health::Unhealthy || it.lapse.is_some())
    {
        return None;
    }
    let is_unavailable = |node: &&NodeName| {
        let is_ill = state(node).is_some_and(|it| it.health == Health::Unhealthy);
        let outcome = status(node).and_then(|it| it.outcome(plugin)).filter(|_| is_ill);
        let busy = in_flight(fleet, node)
            .filter(|it| it.changes() == Some(plugin) && it.revision().is_some());
        let serial = busy.map(|it| it.spec.attempt.serial).or(outcome.map(|it| it.attempt.serial));
        **node != task.spec.node_name && serial.is_some_and(|it| !is_written_off(release, it))
    };
    let nodes: Vec<&str> = fleet.nodes.keys().filter(is_unavailable).map(|it| &**it).collect();
    (nodes.len() >= budget)
        .then(|| format!("{} is dispatched while {nodes:?} fill the budget", task.id()))
}

fn unobserved(fleet: &Fleet, plugin: &PluginName, status: &PluginReleaseStatus) -> Option<String> {
    let states =
        fleet.node_capabilities.values().filter_map(|it| it.status.as_ref()?.plugin(plugin));
    let reported = states.filter(|it| Some(&it.revision) == status.revision.as_ref()).count();
    let said = status.nodes.updated as usize;
    (said > reported)
        .then(|| format!("{plugin} counts {said} nodes as updated, and {reported} say so"))
}
