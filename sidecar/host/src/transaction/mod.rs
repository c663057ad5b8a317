//! The transaction: a change to a host that ends wholly done or undone.
//!
//! Call [`Transaction::begin`] and [`stage`](Transaction::stage), then [`Journal::run_phase`] for
//! each later phase, and [`commit`](Journal::commit). After an error or a crash anywhere, the
//! `Undo` phase and [`discard`] end it.

mod damage;
mod decision;
mod effects;
mod journal;
mod preflight;
mod tailor;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub(crate) use damage::recover_journals;
use decision::decide;
pub(crate) use decision::{Differences, differences, rehearse};
pub use journal::Changes;
pub(crate) use journal::{Journal, discard};
pub(crate) use preflight::check_room;
use refit_api::{Disruption, PluginName, RevisionName};
use tailor::Tailored;

use crate::{
    Failure,
    record::Record,
    resource::{Kind, Rehearsed, Trigger},
    site::Site,
    state::{Pack, Revision, paths},
};

pub(crate) enum Goal {
    Install {
        revision: Box<Revision>,
        stable: Option<RevisionName>,
        /// What the task allows for, which may be more than the revision asks.
        granted: Disruption,
        rehearsed: Rehearsed,
    },
    /// The installed revision, once more.
    Repair(Box<Revision>),
    /// A revision that the host has kept, or else removal.
    Revert(Option<Box<Revision>>),
    Remove,
}

pub(crate) struct Transaction {
    pub(crate) journal: Arc<Journal>,
    pack: Option<Pack>,
}

impl Goal {
    pub(crate) fn trigger(&self) -> Trigger {
        match self {
            Self::Install { .. } | Self::Remove => Trigger::Task,
            Self::Repair(_) => Trigger::Repair,
            Self::Revert(_) => Trigger::Revert,
        }
    }
}

impl Transaction {
    /// Plans the change and journals it. The host is not touched yet. No change may be pending.
    pub(crate) fn begin(site: &Site, plugin: &PluginName, goal: Goal) -> Result<Self, Failure> {
        let (state, trigger) = (&site.state, goal.trigger());
        // A second journal must not hide an unfinished one.
        if state.root.stat(&paths::file(plugin, paths::COMMITTED))?.is_some() {
            journal::tidy(site, plugin)?;
        }
        let mut worked_out = Rehearsed::default();
        let (revision, stable, granted) = match goal {
            Goal::Install { revision, stable, granted, rehearsed } => {
                worked_out = rehearsed;
                (Some(revision), Some(stable), granted)
            }
            Goal::Repair(revision) => (Some(revision), None, Disruption::None),
            Goal::Revert(revision) => (revision, None, Disruption::None),
            Goal::Remove => (None, None, Disruption::None),
        };
        let before = state.record(plugin)?.map(|it| it.followed(&site.root));
        let decision = decide(
            site,
            plugin,
            (before.as_ref(), revision.as_deref()),
            trigger,
            granted,
            worked_out,
        )?;

        let (id, mut holdings) = (fastrand::u32(..), decision.holdings);
        state.ensure_folder(&paths::folder(plugin))?;
        holdings.back_up(site, plugin, id)?;
        let (mut record, mut pack) = (None, None);
        if let Some((revision, Tailored { content, labels, containerd })) =
            revision.zip(decision.tailored)
        {
            let (manifest, before) = (&revision.manifest, before.as_ref());
            let (name, variant) = (&manifest.reference.name, manifest.variant);
            state.adopt(revision.scratch_path(), &paths::revision(plugin, name, variant))?;
            // The revision that a revert leaves is not kept as a fallback.
            let previous = before.filter(|_| trigger != Trigger::Revert).and_then(|before| {
                let other = Some(&before.current.name).filter(|current| *current != name);
                other.or(before.previous.as_ref()).cloned()
            });
            record = Some(Record {
                current: manifest.reference.clone(),
                variant,
                labels,
                content,
                containerd,
                previous,
                stable: stable.unwrap_or_else(|| before?.stable.clone()),
                holdings,
            });
            pack = Some(revision.pack);
        }
        let (steps, effects, changes) = (decision.steps, decision.effects, decision.changes);
        let journal = Arc::new(Journal { id, record, steps, trigger, effects, changes });
        let [pending, backup] =
            [paths::PENDING, paths::JOURNAL_BACKUP].map(|it| paths::file(plugin, it));
        state.root.remove_tree(&backup)?;
        state.write(&pending, &journal)?;
        let _only_a_help = std::fs::copy(state.path(&pending), state.path(&backup));
        Ok(Self { journal, pack })
    }

    /// Writes every new file beside its destination.
    pub(crate) fn stage(&self, site: &Site, plugin: &PluginName) -> std::io::Result<()> {
        self.journal.stage(site, plugin, self.pack.as_ref())
    }
}
