//! What the status says of each plugin: the host's facts, at a pace that the API server can bear.

use std::{collections::BTreeMap, time::Duration};

use refit_api::{Health, HealthRequest, Lapse, PluginName, PluginState};

use crate::{Installed, Now, OnHost, Request};

/// After a lapse, the plugin's health in the status is held for this long, and twice as long after
/// each further lapse, so that a crash loop costs few writes. A change to `Unhealthy` is never held
/// back.
const FIRST_HOLD: Duration = Duration::from_secs(2);
const LONGEST_HOLD: Duration = Duration::from_secs(120);
/// A plugin that has had no lapse for this long starts again from the first hold.
const CALM_AFTER: Duration = Duration::from_secs(600);
/// For this long after a change, another plugin's lapse may be its effect. It is how long three
/// failed checks take by default.
const AFTER_EFFECTS: Duration = Duration::from_secs(30);
/// The pause after a check with no verdict. A plugin that is stopped for a repair or a revert
/// refuses each check at once, so asking again with no pause would be a busy loop.
const CHECK_AGAIN_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Plugins {
    host: OnHost,
    /// When each plugin's latest lapse was noticed, and during which other plugin's change.
    noticed: BTreeMap<PluginName, Noticed>,
    /// The plugin that was last being changed, and until when.
    last_change: Option<(PluginName, Duration)>,
    shown: BTreeMap<PluginName, Shown>,
    /// The token that each running check will answer.
    checks: BTreeMap<PluginName, String>,
    /// No check starts before this uptime.
    next_check: Duration,
}

#[derive(Debug)]
struct Noticed {
    /// An uptime, since the API server's clock is unknown until that server has answered.
    at: Duration,
    during: Option<PluginName>,
}

#[derive(Debug)]
struct Shown {
    state: PluginState,
    /// The host's serial of the lapse in `state`.
    lapse_serial: Option<u64>,
    drift_serial: Option<u64>,
    hold: Duration,
    held_until: Duration,
}

impl Plugins {
    pub(crate) fn host(&self) -> &OnHost {
        &self.host
    }

    /// Says which plugin has been changing until now. Its restarts may upset the others.
    pub(crate) fn note_change(&mut self, plugin: Option<PluginName>, now: Now) {
        self.last_change = plugin.map(|it| (it, now.uptime)).or(self.last_change.take());
    }

    /// The other plugin whose change may have caused the latest lapse of this one.
    pub(crate) fn lapsed_during(&self, plugin: &PluginName) -> Option<PluginName> {
        self.noticed.get(plugin)?.during.clone()
    }

    pub(crate) fn observe(&mut self, host: OnHost, now: Now) {
        self.noticed.retain(|name, _| host.contains_key(name));
        for (name, installed) in &host {
            if installed.lapse_serial() != self.host.get(name).and_then(Installed::lapse_serial) {
                let change = self.last_change.clone().filter(|(changed, until)| {
                    changed != name && now.uptime <= *until + AFTER_EFFECTS
                });
                let during = change.map(|(changed, _)| changed);
                self.noticed.insert(name.clone(), Noticed { at: now.uptime, during });
            }
        }
        self.host = host;
    }

    /// Starts from a stored status, for the lapses and confirmations that only it remembers.
    pub(crate) fn adopt(&mut self, stored: &[PluginState], now: Now) {
        let shown = |state: &PluginState| (state.name.clone(), Shown::new(state.clone()));
        self.shown = stored.iter().map(shown).collect();
        self.refresh(None, now);
    }

    /// Brings the status entries up to date, except that of the plugin which a task is `changing`.
    pub(crate) fn refresh(&mut self, changing: Option<&PluginName>, now: Now) {
        self.shown.retain(|name, _| Some(name) == changing || self.host.contains_key(name));
        for (name, installed) in self.host.iter().filter(|(name, _)| Some(*name) != changing) {
            let shown = self.shown.entry(name.clone()).or_insert_with(|| {
                Shown::new(PluginState {
                    name: name.clone(),
                    version: installed.revision.version.clone(),
                    revision: installed.revision.name.clone(),
                    variant: installed.variant,
                    labels: installed.labels.clone(),
                    drift: None,
                    health: installed.health,
                    lapse: None,
                    confirmed: None,
                })
            });
            shown.follow(installed, self.noticed.get(name), now);
        }
    }

    pub(crate) fn clear_lapses(&mut self, plugin: &PluginName) {
        if let Some(shown) = self.shown.get_mut(plugin) {
            shown.clear_lapses();
        }
    }

    pub(crate) fn start_checks(
        &mut self,
        asked: &[HealthRequest],
        changing: Option<&PluginName>,
        now: Now,
        requests: &mut Vec<Request>,
    ) {
        if now.uptime < self.next_check {
            return;
        }
        for HealthRequest { plugin, token } in asked {
            let shown = self.shown.get(plugin);
            if shown.is_some_and(|shown| shown.state.confirmed.as_ref() != Some(token))
                && self.can_vouch_for(plugin, changing)
                && !self.checks.contains_key(plugin)
            {
                self.checks.insert(plugin.clone(), token.clone());
                requests.push(Request::Check(plugin.clone()));
            }
        }
    }

    pub(crate) fn on_checked(
        &mut self,
        plugin: &PluginName,
        has_verdict: bool,
        changing: Option<&PluginName>,
        now: Now,
    ) {
        let token = self.checks.remove(plugin);
        if !has_verdict {
            self.next_check = now.uptime + CHECK_AGAIN_AFTER;
        } else if self.can_vouch_for(plugin, changing)
            && let Some(shown) = self.shown.get_mut(plugin)
        {
            shown.state.confirmed = token;
            shown.held_until = Duration::ZERO;
        }
    }

    fn can_vouch_for(&self, plugin: &PluginName, changing: Option<&PluginName>) -> bool {
        Some(plugin) != changing
            && self.host.get(plugin).is_some_and(|installed| installed.health != Health::Unknown)
    }

    pub(crate) fn states(&self) -> Vec<PluginState> {
        self.shown.values().map(|shown| shown.state.clone()).collect()
    }

    pub(crate) fn deadlines(&self) -> impl Iterator<Item = Duration> {
        self.shown.values().map(|shown| shown.held_until).chain([self.next_check])
    }
}

impl Shown {
    fn new(state: PluginState) -> Self {
        let (hold, held_until) = (Duration::ZERO, Duration::ZERO);
        Self { state, lapse_serial: None, drift_serial: None, hold, held_until }
    }

    fn clear_lapses(&mut self) {
        *self = Self::new(PluginState { lapse: None, drift: None, ..self.state.clone() });
    }

    fn follow(&mut self, installed: &Installed, noticed: Option<&Noticed>, now: Now) {
        if self.state.revision != installed.revision.name {
            self.state.revision = installed.revision.name.clone();
            self.state.version.clone_from(&installed.revision.version);
            self.clear_lapses();
        }
        self.state.variant = installed.variant;
        self.state.labels.clone_from(&installed.labels);
        // Drift needs no hold, since the host backs off by itself.
        if let Some((serial, message)) = &installed.drift
            && self.drift_serial.replace(*serial) != Some(*serial)
        {
            self.state.drift = Some(Lapse::new(now.api, message.clone()));
        }
        let is_bad_news = installed.health == Health::Unhealthy;
        if now.uptime < self.held_until && (self.state.health == Health::Unhealthy || !is_bad_news)
        {
            return;
        }
        self.state.health = installed.health;
        if let Some((serial, message)) = &installed.lapse
            && self.lapse_serial.replace(*serial) != Some(*serial)
        {
            let ago = noticed.map_or(Duration::ZERO, |it| now.uptime.saturating_sub(it.at));
            let at = now.api.saturating_sub(ago).unwrap_or(now.api);
            let during = noticed.and_then(|it| it.during.clone());
            let own =
                self.state.lapse.as_ref().filter(|it| it.during.is_none() || it.first.is_some());
            let first = own.map(Lapse::began);
            self.state.lapse = Some(Lapse { at, message: message.clone(), during, first });
            let was_calm = now.uptime > self.held_until + CALM_AFTER;
            self.hold = if was_calm { FIRST_HOLD } else { self.hold * 2 };
            self.hold = self.hold.clamp(FIRST_HOLD, LONGEST_HOLD);
            self.held_until = now.uptime + self.hold;
        }
    }
}

impl Installed {
    fn lapse_serial(&self) -> Option<u64> {
        self.lapse.as_ref().map(|(serial, _)| *serial)
    }
}
