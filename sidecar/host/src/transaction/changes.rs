//! Pure: the list of changes for a receipt. It names things, and never their content.

use refit_api::Content;

use super::{
    effects::Effects,
    step::{Source, Step},
};

/// What was added (`+`), changed (`~`) or removed (`-`), within a receipt's limits.
pub type Changes = Vec<String>;

/// What differs from the wanted state.
pub(super) fn of_steps(steps: &[Step]) -> impl Iterator<Item = String> {
    steps.iter().flat_map(|step| match step {
        Step::Put { path, source: Source::Original(_), .. } | Step::Remove { path } => {
            vec![format!("- {path}")]
        }
        Step::Put { path, replaces: true, .. } => vec![format!("~ {path}")],
        Step::Put { path, .. } => vec![format!("+ {path}")],
        Step::Edit(edit) => {
            edit.changes.iter().map(|(sign, key)| format!("{sign} {}: {key}", edit.path)).collect()
        }
        Step::Sysctl(sysctl) => vec![format!("~ sysctl {}", sysctl.name)],
        Step::Clear { .. } | Step::MakeFolder { .. } | Step::Prune { .. } => Vec::new(),
    })
}

pub(super) fn of_effects(
    old: Option<&Content>,
    new: Option<&Content>,
    effects: &Effects,
) -> Vec<String> {
    let [old, new] = [old, new].map(|content| content.map_or(&[][..], |it| &it.services));
    let mut lines = Vec::new();
    for service in new.iter().filter(|service| !old.contains(service)) {
        let sign = if old.iter().any(|it| it.name == service.name) { '~' } else { '+' };
        lines.push(format!("{sign} service {}", service.name));
    }
    let dropped = old.iter().filter(|service| new.iter().all(|it| it.name != service.name));
    lines.extend(dropped.map(|service| format!("- service {}", service.name)));
    lines.extend(effects.restart.iter().map(|unit| format!("~ unit {unit}")));
    lines
}
