//! Everything before the claim: check, download, unpack and rehearse.

use std::sync::Arc;

use refit_api::{Disruption, PluginName, Reason, RevisionRef};

use crate::{
    Failure, Progress, Request, artifact, kept_off,
    resource::Rehearsed,
    site::{Site, blocking},
    state::{Revision, paths::is_plain_name},
    transaction,
};

/// A verified, unpacked revision in the state folder. Dropping it discards what is not kept.
#[derive(Debug)]
pub struct Prepared {
    pub(crate) plugin: PluginName,
    pub(crate) revision: Box<Revision>,
    pub(crate) granted: Disruption,
    pub(crate) rehearsed: Rehearsed,
    disruption: Disruption,
}

impl Prepared {
    /// What the install needs from the node, which is nothing if it would change nothing.
    pub fn disruption(&self) -> Disruption {
        self.disruption
    }
}

impl Request {
    fn check(&self, site: &Site) -> Result<(), Failure> {
        let RevisionRef { name, hash, .. } = &self.revision;
        check_names([&*self.plugin, name])?;
        let found = self.content.hash();
        if found != *hash {
            let message = format!("revision {name} has the hash {found}, not {hash}");
            return Err(Failure::new(Reason::DigestMismatch, message));
        }
        let Some(content) = self.content.variant(self.variant) else {
            return Err(Failure::unsupported(format!("revision {name} has no such variant")));
        };
        kept_off::refuse_install(&site.state.dir, &self.plugin)?;
        site.guardrails.check(&self.content, &self.mirrors)?;
        let has_limits = content.services.iter().any(|it| it.limits != Default::default());
        if (content.needs_systemd() || content.reboots() || has_limits) && !site.has_systemd() {
            return Err(Failure::unsupported(
                "containerd, units, sysfs, restarts, unit checks, limits and reboots need the host's systemd; exclude this node",
            ));
        }
        if content.uses_host_tools() && site.executor.is_confined() {
            return Err(Failure::unsupported(
                "packages and modules need the host's root; exclude this node",
            ));
        }
        Ok(())
    }
}

pub(crate) async fn prepare(
    site: Arc<Site>,
    request: Request,
    progress: Progress,
) -> Result<Prepared, Failure> {
    request.check(&site)?;
    let (plugin, granted) = (request.plugin.clone(), request.disruption);
    let kept = {
        let (site, plugin) = (site.clone(), plugin.clone());
        let (name, variant) = (request.revision.name.clone(), request.variant);
        blocking(move || site.state.kept(&plugin, &name, variant)).await
    };
    let rehearse = async |revision: Revision| {
        let (site, plugin, revision) = (site.clone(), plugin.clone(), Box::new(revision));
        blocking(move || {
            revision.pack.register_secrets(&revision.manifest, &site.redactor)?;
            let (disruption, rehearsed) =
                transaction::rehearse(&site, &plugin, &revision, granted)?;
            Ok::<_, Failure>(Prepared { plugin, revision, granted, rehearsed, disruption })
        })
        .await
    };
    if let Some(mut kept) = kept.filter(|kept| kept.manifest.reference == request.revision) {
        kept.manifest.labels.clone_from(&request.labels);
        match rehearse(kept).await {
            // The kept revision lacks a package that the host had then and has since lost, so
            // download it again.
            Err(failure) if failure.reason == Reason::FetchFailed => {}
            result => return result,
        }
    }
    rehearse(artifact::build(&site, request, progress).await?).await
}

pub(crate) fn check_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<(), Failure> {
    match names.into_iter().find(|name| !is_plain_name(name)) {
        Some(name) => Err(Failure::unsupported(format!("{name:?} is not a Kubernetes name"))),
        None => Ok(()),
    }
}
