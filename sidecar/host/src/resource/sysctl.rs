//! Kernel parameters, set now and through a file for the boot.

use std::hash::DefaultHasher;

use serde::{Deserialize, Serialize};

use super::{
    Claim, Draft, Kind,
    tunable::{READBACKS, Step, Tunables, normalize},
};
use crate::{Failure, root::Root};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Sysctls {
    sysctls: Tunables,
}

impl Kind for Sysctls {
    type Step = Step;

    fn claims(&self, claim: &mut impl FnMut(&str, Claim)) {
        self.sysctls.claims(claim);
    }

    fn plan(&self, draft: &mut Draft) -> Result<(Self, Vec<Step>), Failure> {
        let wanted = draft.content.sysctls.iter();
        let wanted = Vec::from_iter(wanted.map(|(name, value)| (name.clone(), normalize(value))));
        if !wanted.is_empty() {
            let lines = wanted.iter().map(|(name, value)| format!("{name} = {value}\n"));
            draft.derive_file(
                format!("/etc/sysctl.d/90-refit-{}.conf", draft.plugin),
                lines.collect(),
            );
        }
        self.sysctls.plan(draft, &wanted).map(|(sysctls, steps)| (Self { sysctls }, steps))
    }

    fn fingerprint(&self, root: &Root, hasher: &mut DefaultHasher) {
        self.sysctls.fingerprint(root, hasher);
    }

    fn state_files(&self) -> Vec<String> {
        vec![READBACKS.into()]
    }
}

/// The kernel's files are plain ones here.
#[cfg(test)]
impl super::kind::HasExample for Sysctls {
    fn example() -> super::kind::Example {
        use serde_json::json;
        super::kind::Example {
            host: vec![("/proc/sys/net/a", "0\n"), ("/proc/sys/net/b", "0\n")],
            revisions: [json!({"sysctls": {"net.a": 1}}), json!({"sysctls": {"net/b": 2}})],
        }
    }
}
