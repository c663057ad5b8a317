//! Lets a user who may not read Secrets plan, by reusing the hashes that the operator stored.

use refit_api::{PluginName, StoredRevision};

use super::Fleet;

impl Fleet {
    /// Notes the hashes that the operator has found for the Secrets of the stored specs.
    pub fn learn_secret_hashes(&mut self) {
        for release in self.releases.values() {
            let status = &release.status;
            if let Ok(spec) = &release.spec
                && release.metadata.generation == Some(status.observed_generation)
                && self.sources.stand_in_for(spec)
                && let Some(stored) = status.revision.as_ref().and_then(|it| self.revisions.get(it))
                && let Ok(resolved) = spec.resolve(&self.sources)
            {
                self.secret_hashes.extend(resolved.content.pair_secrets(&stored.content));
            }
        }
    }

    /// Assumes that each Secret still has the hash that was noted. Gives the releases that name
    /// one.
    pub fn assume_unchanged_secrets(&mut self) -> Vec<PluginName> {
        let mut assumed = Vec::new();
        for release in self.releases.values_mut() {
            if !release.spec.as_ref().is_ok_and(|spec| self.sources.stand_in_for(spec)) {
                continue;
            }
            release.resolve(&self.sources);
            if let Ok(desired) = &mut release.desired {
                let mut content = desired.revision.content.clone();
                content.replace_secrets(&self.secret_hashes);
                desired.revision = StoredRevision::new(&release.name, content);
            }
            assumed.push(release.name.clone());
        }
        assumed
    }
}
