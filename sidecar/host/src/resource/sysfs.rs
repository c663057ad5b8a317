//! Values beneath `/sys`, set now and by systemd-tmpfiles at boot.

use std::{collections::BTreeMap, hash::DefaultHasher};

use refit_api::sysfs_path;
use serde::{Deserialize, Serialize};

use super::{
    Claim, Draft, Kind,
    tunable::{READBACKS, Step, Tunables, normalize},
};
use crate::{Failure, root::Root};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Sysfs {
    #[serde(default, skip_serializing_if = "Tunables::is_empty")]
    sysfs: Tunables,
}

impl Kind for Sysfs {
    type Step = Step;

    fn claims(&self, claim: &mut impl FnMut(&str, Claim)) {
        self.sysfs.claims(claim);
    }

    fn plan(&self, draft: &mut Draft) -> Result<(Self, Vec<Step>), Failure> {
        let wanted = draft.content.sysfs.iter();
        let wanted =
            Vec::from_iter(wanted.map(|(name, value)| (sysfs_path(name), normalize(value))));
        if !wanted.is_empty() {
            let escaped = |value: &str| value.replace('\\', r"\\").replace('%', "%%");
            let lines =
                wanted.iter().map(|(path, it)| format!("w {path} - - - - {}\n", escaped(it)));
            draft.derive_file(
                format!("/etc/tmpfiles.d/refit-{}.conf", draft.plugin),
                lines.collect(),
            );
        }
        // Links give most of them several paths.
        let mut real = BTreeMap::new();
        for (path, value) in wanted {
            if real.insert(draft.site.root.resolve(&path)?, value).is_some() {
                return Err(Failure::unsupported(format!(
                    "sysfs has {path} twice, by another path"
                )));
            }
        }
        self.sysfs.plan(draft, &Vec::from_iter(real)).map(|(sysfs, steps)| (Self { sysfs }, steps))
    }

    fn fingerprint(&self, root: &Root, hasher: &mut DefaultHasher) {
        self.sysfs.fingerprint(root, hasher);
    }

    fn state_files(&self) -> Vec<String> {
        vec![READBACKS.into()]
    }
}

/// The kernel's files are plain ones here.
#[cfg(test)]
impl super::kind::HasExample for Sysfs {
    fn example() -> super::kind::Example {
        use serde_json::json;
        super::kind::Example {
            host: vec![("/sys/devices/a/x", "0\n"), ("/sys/b", "0\n"), ("/sys/a", "-> devices/a")],
            revisions: [json!({"sysfs": {"a/x": 1}}), json!({"sysfs": {"/sys/b": 2}})],
        }
    }
}
