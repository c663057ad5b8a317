//! The systemd units of a plugin's services. On the disk they are files that Refit derives, and
//! the activation starts and stops them, so this kind has no step of its own.

use std::{hash::DefaultHasher, io};

use serde::{Deserialize, Serialize};

use super::{Action, Claim, Draft, Kind, Phase, Workspace};
use crate::{Failure, root::Root, state::Item, systemd::unit};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Services {}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum NoStep {}

impl Kind for Services {
    type Step = NoStep;

    fn claims(&self, _: &mut impl FnMut(&str, Claim)) {}

    fn plan(&self, draft: &mut Draft) -> Result<(Self, Vec<NoStep>), Failure> {
        let Draft { site, plugin, content, .. } = *draft;
        for service in content.services.iter().filter(|_| site.has_systemd()) {
            let (name, variables) =
                (unit::name(plugin, service), site.variables_with(&content.version, draft.labels));
            let text = unit::service(plugin, service, &variables, site.has_journal());
            draft.derive_file(format!("{}/{name}", unit::FOLDER), text);
            let link = Item::Link { target: format!("../{name}") };
            draft.derived.push((format!("{}/{name}", unit::AT_BOOT), link));
        }
        Ok((Self {}, Vec::new()))
    }

    fn fingerprint(&self, _: &Root, _: &mut DefaultHasher) {}
}

impl Action for NoStep {
    fn run(&self, _: Phase, _: &Workspace) -> io::Result<bool> {
        match *self {}
    }

    fn describe(&self) -> Vec<String> {
        match *self {}
    }
}

#[cfg(test)]
impl super::kind::HasExample for Services {
    fn example() -> super::kind::Example {
        let service = |name, word| serde_json::json!({"name": name, "command": ["/bin/a", word]});
        let services =
            [[service("a", "1"), service("b", "1")], [service("a", "2"), service("c", "2")]];
        super::kind::Example {
            host: vec![("/etc/systemd/system/theirs.service", "")],
            revisions: services.map(|it| serde_json::json!({"services": it})),
        }
    }
}
