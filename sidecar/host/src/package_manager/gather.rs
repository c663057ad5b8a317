//! Puts into a revision's pack every package that it takes to install it and to undo that.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, Seek},
};

use refit_api::{Content, Reason, System};
use tokio_util::sync::CancellationToken;

use super::{manager::Manager, work_dir::WorkDir};
use crate::{
    Failure,
    package::{Before, Database, Package, Wish},
    site::Site,
    state::{Archive, Archives, PackWriter, paths},
};

/// What the content asks for, each with whether it allows an irreversible upgrade.
pub(crate) fn wishes(
    content: &Content,
    system: &System,
    archives: &[Archive],
) -> Vec<(Wish, bool)> {
    let wish = |it: &refit_api::Package| match it.name_on(system) {
        Some(name) => Some(Wish { name: name.into(), version: it.version.clone() }),
        None => {
            let Package { name, version, .. } =
                &archives.iter().find(|a| a.artifact == it.artifact)?.package;
            Some(Wish { name: name.clone(), version: Some(version.clone()) })
        }
    };
    content.packages.iter().filter_map(|it| Some((wish(it)?, it.allow_irreversible))).collect()
}

/// `downloads` are the verified files of the content's artifacts, with their names.
pub(crate) fn gather(
    site: &Site,
    content: &Content,
    downloads: &[(&str, &File)],
    pack: &mut PackWriter,
    cancel: &CancellationToken,
) -> Result<Vec<Archive>, Failure> {
    if content.packages.is_empty() {
        return Ok(Vec::new());
    }
    let manager = Manager::find(site, Some(cancel))?;
    let records = site.state.records(None)?;
    let packs =
        records.iter().map(|(plugin, it)| paths::revision(plugin, &it.current.name, it.variant));
    let mut gatherer = Gatherer {
        site,
        manager,
        installed: manager.installed()?,
        held: Archives::of(&site.state, packs),
        pack,
        archives: Vec::new(),
        downloaded: Vec::new(),
    };
    gatherer.add_new(content, downloads)?;
    gatherer.downloaded = gatherer.archives.iter().map(|it| it.package.id()).collect();
    gatherer.add_held(content)?;
    gatherer.add_originals()?;
    Ok(gatherer.archives)
}

struct Gatherer<'a, 'b> {
    site: &'a Site,
    manager: Manager<'a>,
    installed: Database,
    /// The package files in the installed plugins' packs.
    held: Archives,
    pack: &'a mut PackWriter<'b>,
    archives: Vec<Archive>,
    /// The ids of the packages that are new to this node.
    downloaded: Vec<String>,
}

impl Gatherer<'_, '_> {
    /// The artifacts, and whatever the host lacks.
    fn add_new(&mut self, content: &Content, downloads: &[(&str, &File)]) -> Result<(), Failure> {
        let (flavor, work_dir) = (self.manager.flavor, WorkDir::unique(&self.site.root)?);
        let mut files = Vec::new();
        for &(name, mut download) in downloads {
            if content.packages.iter().any(|it| it.artifact.as_deref() == Some(name)) {
                let copy = |mut file: &File| {
                    download.rewind().and(io::copy(&mut download, &mut file)).map(drop)
                };
                let file = work_dir.add(&format!("{name}.{}", flavor.ending()), copy)?;
                let package = self.manager.describe(&file);
                let package = package.map_err(|it| it.about(&format!("artifact {name}")))?;
                files.extend(
                    (!self.installed.has(&package.id(), &package.version)).then(|| file.clone()),
                );
                self.add_file(&file, package, true, Some(name.into()))?;
            }
        }
        let named = wishes(content, &self.site.probe.system, &[]).into_iter().map(|it| it.0);
        let names = Vec::from_iter(
            named.filter(|it| !self.installed.meets(it)).map(|it| flavor.wished_name(&it)),
        );
        if names.is_empty() && files.is_empty() {
            return Ok(());
        }
        // A failed refresh is not fatal, since the repository that is down may not be needed.
        let stale = self.manager.run(flavor.refresh())?.complaint;
        let options = if files.is_empty() { Vec::new() } else { flavor.for_files() };
        let argv = [flavor.download(&work_dir.folder, false), options, names, files].concat();
        let (download, files) = self.manager.download(argv, &work_dir)?;
        let summary = download.or_fail(Reason::FetchFailed).map_err(|failure| match stale {
            Some(stale) => Failure::unavailable(format!("{failure}\n{stale}")),
            None => failure,
        })?;
        for file in files {
            let package = self.manager.describe(&file)?;
            if self.archives.iter().all(|it| it.package.id() != package.id()) {
                self.add_file(&file, package, true, None)?;
            }
        }
        let is_upgraded = |name: &str| self.archives.iter().any(|it| it.package.name == name);
        match flavor.removals(&summary).into_iter().find(|name| !is_upgraded(name)) {
            Some(name) => Err(Failure::unsupported(format!(
                "its packages would remove {name}, which Refit never does; remove that first"
            ))),
            None => Ok(()),
        }
    }

    /// Adds the packages that the content needs and that a plugin has already installed.
    fn add_held(&mut self, content: &Content) -> Result<(), Failure> {
        let (mut pool, mut held) = (Database::default(), BTreeMap::new());
        for archive in self.held.all().filter(|it| it.before.is_some()) {
            let id = archive.package.id();
            let is_exact = self.installed.has(&id, &archive.package.version);
            if is_exact || (self.installed.get(&id).is_some() && !held.contains_key(&id)) {
                pool.add(&archive.package);
                held.insert(id, archive.clone());
            }
        }
        for archive in &mut self.archives {
            pool.add(&archive.package);
            archive.before = held
                .remove(&archive.package.id())
                .and_then(|it| it.before)
                .or(archive.before.take());
        }
        let wishes = wishes(content, &self.site.probe.system, &self.archives);
        for id in pool.closure(wishes.iter().map(|it| &*it.0.name).collect()) {
            if let Some(archive) = held.remove(id) {
                self.add_copy(id, &archive.package.version, archive.before)?;
            }
        }
        Ok(())
    }

    /// Adds the versions that the new packages replace, if they are still available.
    fn add_originals(&mut self) -> Result<(), Failure> {
        let mut lacking = Vec::new();
        for Archive { package, before, .. } in self.archives.clone() {
            let id = package.id();
            // Only a newly downloaded package replaces the installed version.
            let now = self.installed.get(&id).filter(|_| self.downloaded.contains(&id)).cloned();
            let first =
                if let Some(Before::Version(version)) = before { Some(version) } else { None };
            for version in first.iter().chain(now.as_ref().map(|it| &it.version)) {
                if !self.has(&id, version) {
                    self.add_copy(&id, version, None)?;
                }
            }
            lacking.extend(now.filter(|now| !self.has(&id, &now.version)));
        }
        let (flavor, work_dir) = (self.manager.flavor, WorkDir::unique(&self.site.root)?);
        let mut files = BTreeSet::new();
        for package in &lacking {
            match flavor.cached(package).filter(|path| self.site.root.leads_to(path).is_some()) {
                Some(path) => files.extend([path]),
                // If this download finds nothing, the plan refuses the upgrade.
                None => {
                    let name = vec![flavor.versioned_name(package)];
                    let argv = [flavor.download(&work_dir.folder, true), name].concat();
                    files.extend(self.manager.download(argv, &work_dir)?.1);
                }
            }
        }
        for file in files {
            let package = self.manager.describe(&file)?;
            if lacking.iter().any(|it| (it.id(), &it.version) == (package.id(), &package.version)) {
                self.add_file(&file, package, false, None)?;
            }
        }
        Ok(())
    }

    fn has(&self, id: &str, version: &str) -> bool {
        self.archives.iter().any(|it| it.is(id, version))
    }

    fn add_file(
        &mut self,
        file: &str,
        package: Package,
        is_wanted: bool,
        artifact: Option<String>,
    ) -> io::Result<()> {
        let blob = self.pack.add(self.site.root.open_file(&self.site.root.resolve(file)?)?)?;
        let before = is_wanted.then(|| self.installed.before(&package.id()));
        self.archives.push(Archive { package, blob, before, artifact });
        Ok(())
    }

    /// From an installed plugin's pack, if one has it.
    fn add_copy(&mut self, id: &str, version: &str, before: Option<Before>) -> io::Result<()> {
        let Some((pack, archive)) = self.held.find(id, version) else { return Ok(()) };
        let mut copy = self.site.state.scratch()?;
        pack.copy(archive.blob, &mut copy)?;
        let blob = self.pack.add(copy.reopen()?)?;
        self.archives.push(Archive {
            package: archive.package.clone(),
            blob,
            before,
            artifact: None,
        });
        Ok(())
    }
}
