//! Pure: what other plugins hold, and whether a new claim conflicts with that.

use std::collections::BTreeMap;

use refit_api::{Assignment, PluginName, Reason};

use crate::Failure;

/// How much of a resource a plugin holds. A claim is named by the resource's resolved path, if it
/// has one.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    Whole,
    /// Any number of plugins may need it, such as a folder that Refit has made.
    Shared,
    Key(Box<Assignment>),
}

#[derive(Debug, Default)]
pub(crate) struct Claims(BTreeMap<String, Vec<(PluginName, Claim)>>);

impl Claims {
    pub(crate) fn add(&mut self, owner: &PluginName, name: &str, claim: Claim) {
        let claims = self.0.entry(name.into()).or_default();
        claims.reserve_exact(1);
        claims.push((owner.clone(), claim));
    }

    pub(super) fn has(&self, name: &str, claim: &Claim) -> bool {
        self.0.get(name).is_some_and(|all| all.iter().any(|(_, theirs)| theirs == claim))
    }

    /// `shown` is what the refusal calls it.
    pub(super) fn check(&self, name: &str, claim: &Claim, shown: &str) -> Result<(), Failure> {
        let clashes = |theirs: &Claim| match (claim, theirs) {
            (Claim::Shared, Claim::Shared) => false,
            (Claim::Key(ours), Claim::Key(theirs)) => ours.overlaps(theirs),
            _ => true,
        };
        let mut all = self.0.get(name).into_iter().flatten();
        let Some((owner, _)) = all.find(|(_, theirs)| clashes(theirs)) else { return Ok(()) };
        let message = format!(
            "{shown} belongs to the plugin {owner}; take it out of one of the releases, or, if the \
             release {owner} is gone, apply one of that name and delete it"
        );
        Err(Failure::new(Reason::Conflict, message))
    }
}
