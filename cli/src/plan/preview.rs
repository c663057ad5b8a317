//! One release's rollout as it would go, and what it would change.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::Timestamp;
use refit_api::{
    Amount, Approval, Content, Disruption, NodeName, Phase, PluginName, RevisionName, Step,
};
use refit_planner::{Explanation, Fleet, Release, Standing};
use serde::Serialize;
use serde_json::json;
use similar::TextDiff;

use super::drain::{self, Drains};
use crate::{
    cluster::{Cluster, is_denied},
    output::yaml,
    text::{Line, Page, Tone, count, some_of},
    warnings,
    why::NOT_SELECTED,
};

/// `-o json` and `-o yaml` name every node.
const NAMES_SHOWN: usize = 20;
/// The fields of a spec that the diff shows although they are not part of a revision.
const NON_REVISION_FIELDS: [&str; 7] = [
    "nodeSelector",
    "requires",
    "dependsOn",
    "requiredAtStartup",
    "rollout",
    "suspend",
    "deletionPolicy",
];

/// The release as it is stored.
pub(super) struct StoredRelease {
    revision: Option<RevisionName>,
    description: serde_json::Value,
}

impl StoredRelease {
    pub(super) fn of(fleet: &Fleet, name: &str) -> Option<Self> {
        let release = fleet.releases.get(name)?;
        let revision = release.status.revision.clone();
        let content =
            revision.as_ref().and_then(|it| fleet.revisions.get(it)).map(|it| &it.content);
        Some(Self { description: describe(release, content), revision })
    }
}

/// The document to diff. It cannot leak a Secret, since a revision holds only salted hashes of
/// them.
fn describe(release: &Release, content: Option<&Content>) -> serde_json::Value {
    let mut description = content.map_or(json!({}), |content| json!(content));
    let spec = json!(release.spec.as_ref().ok());
    for (field, value) in
        NON_REVISION_FIELDS.iter().filter_map(|field| Some((field, spec.get(field)?)))
    {
        description[field] = value.clone();
    }
    for artifact in spec["artifacts"].as_array().into_iter().flatten() {
        let sources = artifact["sources"].as_array().into_iter().flatten();
        description["urls"][artifact["name"].as_str().unwrap_or_default()] =
            sources.flat_map(|it| it["urls"].as_array()).flatten().cloned().collect();
    }
    description
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Preview {
    name: PluginName,
    version: String,
    revision: Option<RevisionName>,
    current_revision: Option<RevisionName>,
    /// Why nothing would start, if that is so.
    held: Option<String>,
    warnings: Vec<String>,
    /// The steps that would change a node, each with its nodes in the order in which they would
    /// change.
    steps: Vec<PlannedStep>,
    /// Nodes that have the revision already.
    updated: Vec<NodeName>,
    /// Nodes that would lose the plugin.
    removed: Vec<NodeName>,
    /// Nodes that would go back to the stable revision, with no steps.
    rolled_back: Vec<NodeName>,
    skipped: Vec<Skipped>,
    #[serde(skip_serializing_if = "Option::is_none")]
    drains: Option<Drains>,
    /// A unified diff against the stored release. It is empty for a new release.
    diff: String,
    #[serde(skip)]
    is_new: bool,
    #[serde(skip)]
    is_stable: bool,
}

#[derive(Serialize)]
struct PlannedStep {
    step: u32,
    description: String,
    nodes: Vec<NodeName>,
}

#[derive(Serialize)]
struct Skipped {
    reason: String,
    nodes: Vec<NodeName>,
}

impl Preview {
    pub(super) fn new(
        fleet: &Fleet,
        before: Option<StoredRelease>,
        release: &Release,
        explanation: Explanation,
    ) -> Result<Self> {
        let (spec, revision) = (release.spec.clone()?, release.revision().map_err(Clone::clone)?);
        let warnings = warnings::of(fleet, release, &explanation, Timestamp::now());
        let (mut by_step, mut skipped) =
            (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        let (mut updated, mut removed, mut rolled_back) = (Vec::new(), Vec::new(), Vec::new());
        let concerned: BTreeSet<_> = explanation.nodes.iter().map(|it| &it.node).collect();
        for node in fleet.nodes.keys().filter(|node| !concerned.contains(node)) {
            skipped.entry(NOT_SELECTED.to_owned()).or_default().push(node.clone());
        }
        for account in explanation.nodes {
            let group = match (account.step, account.standing) {
                (Some(step), _) => by_step.entry(step).or_default(),
                (None, Standing::Updated) => &mut updated,
                (None, Standing::Leaving) => &mut removed,
                (None, Standing::RollingBack) => &mut rolled_back,
                (None, _) => skipped.entry(account.reason).or_default(),
            };
            group.push(account.node);
        }
        let planned_step = |(step, nodes): (u32, _)| {
            let description = describe_step(spec.rollout.steps.get(step as usize - 1));
            PlannedStep { step, description, nodes }
        };
        let diff = match &before {
            Some(before) => {
                let after = describe(release, Some(&revision.content));
                let (old, new) = (yaml(&before.description)?, yaml(&after)?);
                TextDiff::from_lines(&old, &new).unified_diff().to_string()
            }
            None => String::new(),
        };
        let is_held = !matches!(explanation.phase, Phase::Progressing | Phase::Healthy);
        Ok(Self {
            name: release.name.clone(),
            version: spec.version.clone(),
            is_stable: explanation.revision == release.status.stable_revision,
            revision: explanation.revision,
            is_new: before.is_none(),
            current_revision: before.and_then(|before| before.revision),
            held: is_held.then(|| format!("{}: {}", explanation.phase, explanation.message)),
            warnings,
            steps: by_step.into_iter().map(planned_step).collect(),
            updated,
            removed,
            rolled_back,
            skipped: skipped.into_iter().map(|(reason, nodes)| Skipped { reason, nodes }).collect(),
            drains: None,
            diff,
        })
    }

    pub(super) fn warn(&mut self, warning: &str) {
        self.warnings.push(warning.into());
    }

    pub(super) async fn add_drains(&mut self, cluster: &Cluster, release: &Release) -> Result<()> {
        let (Ok(spec), Ok(revision)) = (&release.spec, release.revision()) else { return Ok(()) };
        let nodes = BTreeSet::from_iter(self.steps.iter().flat_map(|it| &it.nodes).map(|it| &**it));
        if nodes.is_empty()
            || revision.content.with_variants().all(|it| it.disruption == Disruption::None)
        {
            return Ok(());
        }
        match drain::preview(cluster, &nodes, &spec.rollout.drain).await {
            Err(error) if is_denied(&error) => {
                self.warn(&format!("it drains nodes, and their pods cannot be shown: {error}"))
            }
            drains => self.drains = Some(drains?),
        }
        Ok(())
    }

    pub(super) fn render(&self, page: &mut Page) {
        let revision = self.revision.as_deref().unwrap_or_default();
        let change = match &self.current_revision {
            _ if self.is_new => format!("a new release, as {revision}"),
            Some(current) if **current == *revision => format!("the same revision, {revision}"),
            Some(current) if self.is_stable => {
                format!("back to the stable revision, {revision}, from {current}")
            }
            Some(current) => format!("a new revision, {revision}, after {current}"),
            None => format!("its first revision, {revision}"),
        };
        page.paragraph(Tone::Strong.on(format!("{} {}", self.name, self.version)) + "  ", &change);
        if let Some(held) = &self.held {
            page.paragraph(Tone::Warning.on("It would be "), held);
        }
        for warning in &self.warnings {
            page.paragraph(Tone::Warning.on("Warning: "), warning);
        }
        let mut group = |title: String, nodes: &[NodeName]| {
            if !nodes.is_empty() {
                page.line("");
                page.paragraph(Tone::Strong.on(count(nodes.len(), "node")) + " ", &title);
                page.paragraph("  ", &some_of(nodes, NAMES_SHOWN));
            }
        };
        for PlannedStep { step, description, nodes } in &self.steps {
            group(format!("in step {step}: {description}"), nodes);
        }
        group("would go back, as in a rollback".into(), &self.rolled_back);
        group("on it already".into(), &self.updated);
        group("would lose the plugin".into(), &self.removed);
        for Skipped { reason, nodes } in &self.skipped {
            group(format!("skipped: {reason}"), nodes);
        }
        self.drains.iter().for_each(|it| it.render(page));
        if !self.diff.is_empty() {
            page.heading("Changes");
            self.diff.lines().for_each(|line| page.line(diff_line(line)));
        }
    }
}

fn diff_line(line: &str) -> Line {
    let tone = match line.chars().next() {
        Some('+') => Tone::Good,
        Some('-') => Tone::Bad,
        Some('@') => Tone::Faint,
        _ => Tone::Plain,
    };
    tone.on(line)
}

/// Describes a step in a few words. `None` stands for the rest of the nodes, after the last step.
pub(crate) fn describe_step(step: Option<&Step>) -> String {
    let Some(step) = step else { return "the rest".into() };
    let mut words = match step.nodes {
        Some(Amount::Count(nodes)) => count(nodes as usize, "node"),
        Some(Amount::Share(share)) => share.to_string(),
        None => "all".into(),
    };
    for (is_so, phrase) in [
        (step.node_selector.is_some(), " of an allowlist".into()),
        (step.per_platform, " per platform".into()),
        (step.approval == Approval::Manual, ", on approval".into()),
        (!step.bake.duration().is_zero(), format!(", bake {}", step.bake)),
        (!step.analysis.is_empty(), ", with analysis".to_owned()),
    ] {
        if is_so {
            words += &phrase;
        }
    }
    words
}
