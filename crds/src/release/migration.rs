//! Reads a status that 0.1.0 wrote, which has no history.

use crate::{
    HistoryEntry, MAX_HISTORY, PluginReleaseStatus, Recall, RevisionName, RevisionRef, Stage, Undo,
    Verdict,
};

impl PluginReleaseStatus {
    /// Gives each revision the verdict that the rest of the status implies, unless there is a
    /// history already. `stored` are the release's ControllerRevisions.
    pub fn migrate<'a>(&mut self, stored: impl Iterator<Item = &'a RevisionRef>) {
        let (Some(current), Some(ledger), []) = (&self.revision, &mut self.ledger, &*self.history)
        else {
            return;
        };
        let (stable, stored) = (self.stable_revision.as_ref(), Vec::from_iter(stored));
        // Never `Requested`. In 0.1.0 an abort obeyed `onFailure`, and left a first revision on the
        // healthy nodes. An upgrade must not remove it from them.
        let undo = match std::mem::take(&mut ledger.recall) {
            Recall::AllNodes if self.breaker.is_open() && stable != Some(current) => Undo::All,
            _ => Undo::Harmed,
        };
        let entry = |name: &RevisionName| {
            let verdict = match ledger.steps.stage {
                _ if Some(name) == stable => Verdict::Stable,
                _ if name != current => Verdict::Superseded,
                _ if self.breaker.is_open() => Verdict::Rejected,
                Stage::Complete => Verdict::Passed,
                Stage::Steps | Stage::Rest => Verdict::Rolling,
            };
            let version = stored.iter().find(|it| it.name == *name).map(|it| it.version.clone());
            let mut entry = HistoryEntry::new(name.clone(), version.unwrap_or_default(), verdict);
            if verdict != Verdict::Stable {
                entry.undo = undo;
            }
            if verdict == Verdict::Rejected {
                (entry.reason, entry.message) = (self.breaker.reason, self.breaker.message.clone());
            }
            entry
        };
        let others =
            stored.iter().map(|it| &it.name).filter(|it| *it != current && Some(*it) != stable);
        let names =
            stable.filter(|it| *it != current).into_iter().chain(others.take(MAX_HISTORY - 2));
        self.history = names.chain([current]).map(entry).collect();
    }
}
