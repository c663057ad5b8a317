//! Stand-ins for Secrets, so that a user who may not read them can still preview a rollout.

use std::collections::BTreeMap;

use crate::{Body, Content, Digest, Downloads, PluginReleaseSpec, SourceData, Sources};

/// No object has this UID.
const UID: &str = "hidden";

impl Sources {
    /// Adds a stand-in for each Secret that the spec names and that is not here.
    /// False if it needs none.
    pub fn stand_in_for(&mut self, spec: &PluginReleaseSpec) -> bool {
        let mut has_any = false;
        for (name, key) in spec.named_secrets() {
            let stand_in = || SourceData { uid: UID.into(), ..SourceData::default() };
            let secret = self.secrets.entry(name.clone()).or_insert_with(stand_in);
            if secret.uid == UID {
                secret.values.insert(key.clone(), format!("{name}/{key}").into());
                has_any = true;
            }
        }
        has_any
    }
}

impl Content {
    /// Pairs the hash of each file that comes from a Secret with the hash that the same path has in
    /// `stored`.
    pub fn pair_secrets(&self, stored: &Self) -> Vec<(Digest, Digest)> {
        let files = self.with_variants().zip(stored.with_variants()).flat_map(|(own, stored)| {
            own.files.iter().filter_map(|file| {
                Some((file, stored.files.iter().find(|it| it.path == file.path)?))
            })
        });
        let pairs = files.filter_map(|(own, stored)| match (&own.body, &stored.body) {
            (Body::Secret(own), Body::Secret(stored)) => Some((own.clone(), stored.clone())),
            _ => None,
        });
        pairs.collect()
    }

    pub fn replace_secrets(&mut self, hashes: &BTreeMap<Digest, Digest>) {
        for file in &mut self.files {
            if let Body::Secret(hash) = &mut file.body
                && let Some(known) = hashes.get(hash)
            {
                hash.clone_from(known);
            }
        }
        self.variants.iter_mut().for_each(|it| it.content.replace_secrets(hashes));
    }
}

impl Downloads {
    /// Whether its hash rests on a stand-in, and so is not the one that the operator has.
    pub fn has_hidden_login(&self) -> bool {
        self.secrets.access.values().any(|access| access.salt == UID)
    }
}
