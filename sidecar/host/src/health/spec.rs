//! What a revision runs on this node, and what is checked for it.

use std::sync::Arc;

use refit_api::{Health, HealthRules, PluginName};

use super::{
    check::Check,
    service::Service,
    unit::{Expectation, Unit},
};
use crate::{record::Record, site::Site, systemd::unit};

pub(crate) struct MonitorSpec {
    pub(super) plugin: PluginName,
    pub(super) services: Vec<Service>,
    pub(super) checks: Vec<Check>,
    pub(super) rules: HealthRules,
}

impl MonitorSpec {
    /// The revision's files must be in place, for its programs to be found.
    pub(crate) fn new(site: &Arc<Site>, plugin: &PluginName, record: &Record) -> Self {
        let services = record.content.services.iter().map(|service| Service {
            name: service.name.clone(),
            source: format!("{plugin}/{}", service.name),
            command: record
                .command(site, &service.command, &service.env)
                .run_as(service.user.clone()),
            unit: site.has_systemd().then(|| Unit::new(site, &unit::name(plugin, service))),
        });
        Self {
            plugin: plugin.clone(),
            services: services.collect(),
            checks: Check::all(site, record),
            rules: record.content.health.clone(),
        }
    }

    /// Only the units that the removal has `restarted` are left to check.
    pub(crate) fn after_removal(
        site: &Arc<Site>,
        plugin: &PluginName,
        removed: &Record,
        restarted: &[String],
    ) -> Self {
        Self {
            plugin: plugin.clone(),
            services: Vec::new(),
            checks: Check::of_restarted(site, restarted, Expectation::StaysActiveOrGoes),
            rules: removed.content.health.clone(),
        }
    }

    /// An unhealthy plugin stays unhealthy across a restart, until its checks pass.
    pub(crate) fn first_health(&self, before: Option<Health>) -> Health {
        let is_passive = self.services.is_empty()
            && self.checks.is_empty()
            && self.rules.stable_for.duration().is_zero();
        match before {
            _ if is_passive => Health::Healthy,
            Some(Health::Unhealthy) => Health::Unhealthy,
            _ => Health::Unknown,
        }
    }
}
