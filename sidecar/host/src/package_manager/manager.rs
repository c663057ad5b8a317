//! Runs the host's package manager.

use std::{
    collections::BTreeSet,
    io,
    time::{Duration, Instant},
};

use refit_api::{PACKAGE_ALLOWANCE, Reason};
use rustix::fs::FileType;
use tokio_util::sync::CancellationToken;

use super::{
    commands::{self, Flavor},
    work_dir::WorkDir,
};
use crate::{
    Failure,
    package::{Database, Package},
    process::{Output, Tools},
    site::Site,
    systemd::unit::FOLDER,
};

/// The package databases. One of these files changes whenever a package does.
pub(crate) const DATABASES: [&str; 6] = [
    "/var/lib/dpkg/status",
    "/var/lib/rpm/Packages",
    "/var/lib/rpm/rpmdb.sqlite",
    "/usr/lib/sysimage/rpm/Packages",
    "/usr/lib/sysimage/rpm/Packages.db",
    "/usr/lib/sysimage/rpm/rpmdb.sqlite",
];
const LOCK_TIMEOUT: Duration = Duration::from_mins(5);
const LOCK_POLL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(crate) struct Manager<'a> {
    pub(super) flavor: Flavor,
    tools: Tools<'a>,
}

impl<'a> Manager<'a> {
    pub(crate) fn find(
        site: &'a Site,
        cancel: Option<&'a CancellationToken>,
    ) -> Result<Self, Failure> {
        let tools = Tools {
            site,
            env: &commands::ENV,
            time_limit: PACKAGE_ALLOWANCE - LOCK_TIMEOUT,
            cancel,
        };
        let system = &site.probe.system;
        let flavor = Flavor::of(system).filter(|it| tools.has(it.program())).ok_or_else(|| {
            Failure::unsupported(format!(
                "packages need apt, dnf or zypper, which this {} lacks; exclude this node",
                system.os
            ))
        })?;
        Ok(Self { flavor, tools })
    }

    /// The extension of its package files.
    pub(crate) fn ending(self) -> &'static str {
        self.flavor.ending()
    }

    pub(crate) fn installed(self) -> Result<Database, Failure> {
        Ok(Database::parse(&self.run(self.flavor.list())?.or_fail(Reason::WriteFailed)?))
    }

    /// Gives the complaint, if there is one. Only [`Self::installed`] tells what has been done.
    pub(crate) fn install(self, files: &[String]) -> io::Result<Option<String>> {
        Ok(self.run([self.flavor.install(), files.into()].concat())?.complaint)
    }

    pub(crate) fn remove(self, packages: &[&Package]) -> io::Result<Option<String>> {
        let names = packages.iter().map(|it| self.flavor.exact_name(it)).collect();
        Ok(self.run([self.flavor.remove(), names].concat())?.complaint)
    }

    /// Finishes an interrupted run of dpkg, which refuses all other work until then.
    pub(crate) fn recover(self) -> io::Result<()> {
        self.flavor.recover().map_or(Ok(()), |command| self.run(command).map(drop))
    }

    /// Takes away what dpkg keeps of removed packages, unless someone has changed it.
    pub(crate) fn purge(self, packages: &[&Package]) -> io::Result<()> {
        let mut paths = BTreeSet::new();
        for name in packages.iter().map(|it| self.flavor.exact_name(it)) {
            if self.run(commands::verify(&name))?.text.contains("??5") {
                continue;
            }
            let files = self.run(commands::files(&name))?.text;
            paths.extend(files.lines().filter(|it| it.starts_with("/etc/")).map(String::from));
            // dpkg forgets the files even if the package's script fails.
            if let Some(complaint) = self.run(commands::purge(&name, &self.own_units()))?.complaint
            {
                tracing::info!(complaint, "dpkg goes on listing {name} as removed");
            }
        }
        self.remove_unowned(paths)?;
        // The triggers that a purge has put off need the real host.
        if packages.is_empty() { Ok(()) } else { self.recover() }
    }

    /// The units and drop-ins that people have written, among systemd's links.
    fn own_units(self) -> Vec<String> {
        let root = &self.tools.site.root;
        let paths =
            root.list(FOLDER).unwrap_or_default().into_iter().map(|it| format!("{FOLDER}/{it}"));
        let is_theirs = |path: &String| {
            path.ends_with(".d")
                || root.kind(path).is_ok_and(|it| it == Some(FileType::RegularFile))
        };
        paths.filter(is_theirs).collect()
    }

    /// Deletes the configuration files that the sandbox hid from a purge, and their folders if
    /// those are empty.
    fn remove_unowned(self, paths: BTreeSet<String>) -> io::Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let root = &self.tools.site.root;
        let owners = self.run([commands::owners(), paths.iter().cloned().collect()].concat())?.text;
        for path in paths.iter().rev().filter(|path| !owners.contains(&format!(": {path}\n"))) {
            let path = root.resolve_parent(path)?;
            match root.kind(&path)? {
                Some(FileType::Directory) => root.remove_folder_if_empty(&path)?,
                Some(FileType::RegularFile) => root.remove_file(&path)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Gives its summary, and the files. apt leaves those of a `file:` repository where they are.
    pub(super) fn download(
        self,
        argv: Vec<String>,
        work_dir: &WorkDir,
    ) -> io::Result<(Output, Vec<String>)> {
        let mut files = Vec::new();
        let output = self.run(argv.clone())?;
        if self.flavor == Flavor::Apt && output.complaint.is_none() {
            let rest = self.run([argv, vec!["--print-uris".into()]].concat())?.text;
            files.extend(commands::local_files(&rest));
        }
        Ok((output, [files, work_dir.find(self.ending())?].concat()))
    }

    pub(super) fn describe(self, file: &str) -> Result<Package, Failure> {
        let line = self.run(self.flavor.describe(file))?.or_fail(Reason::BadArtifact)?;
        let package = line.lines().find_map(Package::parse);
        package.ok_or_else(|| Failure::bad_artifact(format!("it is no .{}", self.flavor.ending())))
    }

    /// Waits for whoever else is using the package manager.
    pub(super) fn run(self, argv: Vec<String>) -> io::Result<Output> {
        let began = Instant::now();
        loop {
            let output = self.tools.run(&argv)?;
            let Some(lock) = output.complaint.as_ref().filter(|it| commands::is_about_a_lock(it))
            else {
                return Ok(output);
            };
            if began.elapsed() > LOCK_TIMEOUT {
                return Err(io::Error::other(format!(
                    "waited {LOCK_TIMEOUT:?} for a lock: {lock}"
                )));
            }
            std::thread::sleep(LOCK_POLL);
        }
    }
}
