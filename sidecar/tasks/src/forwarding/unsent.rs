//! What a node has to say and has not stored, and whether that has lasted too long.

use std::{collections::BTreeMap, time::Duration};

use refit_api::{Lapse, PluginName, RevisionName, Statement};

use crate::{Now, plugins::Plugins};

/// A node whose writes have failed or hung for this long counts as cut off.
const CUT_OFF_AFTER: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub(crate) struct Unsent {
    /// When the node last began to have something unstored.
    since: Option<Duration>,
    receipt: Option<Statement>,
    /// Each plugin's first lapse since then, so that a crash loop is one statement.
    lapses: BTreeMap<PluginName, (RevisionName, Lapse)>,
    /// The serial of the last lapse that was looked at.
    seen: BTreeMap<PluginName, u64>,
}

impl Unsent {
    /// `is_news` picks the plugins whose lapses are no part of a change in progress.
    pub(crate) fn notice_lapses(
        &mut self,
        plugins: &Plugins,
        is_news: impl Fn(&PluginName) -> bool,
        now: Now,
    ) {
        let host = plugins.host();
        self.seen.retain(|plugin, _| host.contains_key(plugin));
        for (plugin, installed) in host.iter().filter(|(plugin, _)| is_news(plugin)) {
            let revision = &installed.revision.name;
            if let Some((serial, message)) = &installed.lapse
                && self.seen.insert(plugin.clone(), *serial) != Some(*serial)
                && self.lapses.get(plugin).is_none_or(|(earlier, _)| earlier != revision)
            {
                let during = plugins.lapsed_during(plugin);
                let lapse = Lapse { during, ..Lapse::new(now.api, message.clone()) };
                self.lapses.insert(plugin.clone(), (revision.clone(), lapse));
            }
        }
    }

    /// Takes the receipt that is not stored yet, if any, and whether the node's status is stored.
    pub(crate) fn update(&mut self, receipt: Option<Statement>, is_published: bool, now: Now) {
        self.receipt = receipt;
        if is_published && self.receipt.is_none() {
            self.since = None;
            self.lapses.clear();
        } else {
            self.since.get_or_insert(now.uptime);
        }
    }

    /// When the node counts as cut off, unless its writes succeed first.
    pub(crate) fn cut_off_at(&self) -> Option<Duration> {
        self.since.map(|since| since + CUT_OFF_AFTER)
    }

    /// The receipt comes first.
    pub(crate) fn statements(&self) -> impl Iterator<Item = Statement> {
        let lapses = self.lapses.clone().into_iter();
        let lapses =
            lapses.map(|(plugin, (revision, lapse))| Statement::Lapse { plugin, revision, lapse });
        self.receipt.clone().into_iter().chain(lapses)
    }
}
