//! Stand-ins for Secrets, so that a user who may not read them can still preview a rollout.

use crate::{Body, Content, Digest, Downloads, PluginReleaseSpec, SourceData, Sources};

/// No object has this UID.
const UID: &str = "hidden";

impl Sources {
    /// Adds an empty stand-in for each Secret that the spec names and that is not here.
    /// False if it needs none.
    pub fn stand_in_for(&mut self, spec: &PluginReleaseSpec) -> bool {
        let mut has_any = false;
        for (name, key) in spec.named_secrets() {
            let stand_in = || SourceData { uid: UID.into(), ..SourceData::default() };
            let secret = self.secrets.entry(name).or_insert_with(stand_in);
            if secret.uid == UID {
                secret.values.insert(key, Vec::new());
                has_any = true;
            }
        }
        has_any
    }
}

impl Content {
    /// Gives each file from a stand-in the hash that its path has in `stored`.
    pub fn assume_secrets_of(&mut self, stored: &Self) {
        let stand_in = Body::Secret(Digest::sha256(UID.as_bytes()));
        for file in self.files.iter_mut().filter(|it| it.body == stand_in) {
            let same = stored.files.iter().find(|it| it.path == file.path);
            if let Some(same) = same.filter(|it| matches!(it.body, Body::Secret(_))) {
                file.body = same.body.clone();
            }
        }
        for (variant, stored) in self.variants.iter_mut().zip(&stored.variants) {
            variant.content.assume_secrets_of(&stored.content);
        }
    }
}

impl Downloads {
    /// Whether its hash rests on a stand-in, and so is not the one that the operator has.
    pub fn has_hidden_login(&self) -> bool {
        self.secrets.access.values().any(|access| access.salt == UID)
    }
}
