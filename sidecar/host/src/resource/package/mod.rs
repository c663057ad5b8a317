//! The distribution's packages. A revision's pack has all their files, so no step needs a network.

mod plan;
mod step;

use std::hash::DefaultHasher;

pub(crate) use plan::Packages;
use plan::Situation;
use refit_api::Reason;
use step::Step;

use super::{Claim, Draft, Kind, Trigger, kind::hash_file};
use crate::{
    Failure,
    package_manager::{DATABASES, Manager, wishes},
    root::Root,
    state::{Archives, paths},
};

impl Kind for Packages {
    type Step = Step;

    fn claims(&self, claim: &mut impl FnMut(&str, Claim)) {
        self.name_claims(claim);
    }

    fn plan(&self, draft: &mut Draft) -> Result<(Self, Vec<Step>), Failure> {
        let Draft { site, plugin, content, revision, trigger, others, .. } = *draft;
        if self.is_empty() && content.packages.is_empty() {
            return Ok(Default::default());
        }
        let manifest = revision.map(|it| &it.manifest);
        let (new, old) = (
            manifest.map_or(&[][..], |it| &it.packages),
            Archives::of(&site.state, draft.own.pack.clone()),
        );
        let situation = Situation {
            held: self,
            others,
            installed: Manager::find(site, None)?.installed()?,
            wishes: wishes(content, &site.probe.system, new),
            new,
            archives: new.iter().chain(old.all()).collect(),
            is_repair: trigger == Trigger::Repair,
            is_first_try: trigger == Trigger::Task && revision.is_some_and(|it| !it.is_kept),
        };
        let plan = situation.plan()?;
        if let Some(name) = plan.unmet {
            let message =
                format!("the package {name} is not installed, and the node has no file of it");
            match trigger {
                Trigger::Task => return Err(Failure::new(Reason::FetchFailed, message)),
                _ => drop(draft.obstacle.get_or_insert(Failure::new(Reason::Drifted, message))),
            }
        }
        draft.notes.extend(plan.notes);
        if plan.changes.is_empty() {
            return Ok((plan.held, Vec::new()));
        }
        if !site.root.may_write_in("/usr") && trigger == Trigger::Task && revision.is_some() {
            return Err(Failure::unsupported(
                "/usr is read-only, so it takes no package; exclude this node",
            ));
        }
        draft.installs_packages = plan.changes.iter().any(|it| it.from.is_none());
        (draft.impact.changes_files, draft.impact.is_risky, draft.impact.disturbs) =
            (true, true, true);
        let own = manifest.map(|it| paths::revision(plugin, &it.reference.name, it.variant));
        let packs = own.into_iter().chain(draft.own.pack.clone()).collect();
        Ok((plan.held, vec![Step { packs, changes: plan.changes }]))
    }

    fn fingerprint(&self, root: &Root, hasher: &mut DefaultHasher) {
        DATABASES.iter().filter(|_| !self.is_empty()).for_each(|it| hash_file(root, it, hasher));
    }
}

#[cfg(test)]
impl super::kind::HasExample for Packages {
    fn example() -> super::kind::Example {
        use serde_json::json;
        let program = include_str!("../stand-ins/apt.sh");
        super::kind::Example {
            host: vec![
                ("/usr/bin/apt-get", program),
                ("/usr/bin/dpkg", program),
                ("/usr/bin/dpkg-deb", program),
                ("/usr/bin/dpkg-query", program),
                ("/var/cache/theirs", ""),
                ("/var/lib/dpkg/status", "old\tall\t1\tinstalled\t\t\n"),
            ],
            revisions: [
                json!({"packages": [{"name": "one"}, {"name": "both"}, {"name": "old", "version": "2"}]}),
                json!({"packages": [{"name": "two"}, {"name": "both"}, {"name": "old", "version": "3"}]}),
            ],
        }
    }
}
