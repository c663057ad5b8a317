//! Pure: warnings about a release that is valid, but will probably not do what its author meant.

use jiff::Timestamp;
use refit_api::{Build, Calendar, Content, Topology};
use refit_planner::{Explanation, Fleet, Release, Standing};

pub(crate) fn of(
    fleet: &Fleet,
    release: &Release,
    explanation: &Explanation,
    now: Timestamp,
) -> Vec<String> {
    let Ok(spec) = &release.spec else { return Vec::new() };
    let labels = || {
        (explanation.nodes.iter())
            .filter(|it| !matches!(it.standing, Standing::Unsupported | Standing::Leaving))
            .filter_map(|it| Some(&fleet.nodes.get(&it.node)?.labels))
    };
    let mut warnings = Vec::from_iter(left_over_digest(fleet, release));
    let has_nodes = !fleet.nodes.is_empty();
    for (number, step) in (1..).zip(&spec.rollout.steps).filter(|_| has_nodes) {
        if step.node_selector.as_ref().is_some_and(|it| !labels().any(|labels| it.matches(labels)))
        {
            warnings.push(format!(
                "the nodeSelector of step {number} matches no node, so the rollout will wait there"
            ));
        }
    }
    if let Some(Topology { key, .. }) = &spec.rollout.topology
        && has_nodes
        && !labels().any(|it| it.contains_key(key))
    {
        warnings.push(format!("no node has the label {key}, so they all count as one zone"));
    }
    if let Calendar::ClosedUntil(opening) = Calendar::at(&spec.rollout.windows, now) {
        warnings
            .push(format!("nothing starts before the next maintenance window, at {opening:.0}"));
    }
    warnings
}

fn builds(content: &Content) -> impl Iterator<Item = (&str, &Build)> {
    let artifacts = content.with_variants().flat_map(|it| &it.artifacts);
    artifacts.flat_map(|it| it.builds.iter().map(|build| (&*it.name, build)))
}

/// Warns of a new version that has another URL and the old digest. If the user may not read the old
/// revision's URLs, the spec's URLs with the old version stand in for them.
fn left_over_digest(fleet: &Fleet, release: &Release) -> Option<String> {
    let (new, urls, status) = (release.revision().ok()?, release.downloads()?, &release.status);
    if status.revision.as_ref() == Some(&new.reference.name) && status.nodes.updated > 0 {
        return None;
    }
    let earlier = status.revision.iter().chain(&status.stable_revision);
    let old = (earlier.filter_map(|it| fleet.revisions.get(it)))
        .find(|it| it.content.version != new.content.version)?;
    let (version, old_urls) = (&old.content.version, fleet.downloads.get(&old.reference.name));
    let (artifact, _) = builds(&new.content).find(|(_, build)| {
        builds(&old.content).any(|(_, it)| it == *build)
            && old_urls.unwrap_or(urls).urls(&build.digest, version)
                != urls.urls(&build.digest, &new.content.version)
    })?;
    Some(format!(
        "artifact {artifact} has the same digest as in version {version}, and another URL; if its \
         content has changed, update the digest"
    ))
}
