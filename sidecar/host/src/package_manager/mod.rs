//! The host's apt, dnf or zypper. Only [`gather`] downloads; all else needs no network.

mod commands;
mod gather;
mod workbench;

use std::{
    io,
    time::{Duration, Instant},
};

use commands::Flavor;
pub(crate) use gather::{gather, wishes};
use refit_api::{PACKAGE_ALLOWANCE, Reason};
use tokio_util::sync::CancellationToken;
pub(crate) use workbench::Workbench;

use crate::{
    Failure,
    package::{Database, Package},
    process::{Output, Tools},
    site::Site,
};

/// Whatever changes when a package does.
pub(crate) const DATABASES: [&str; 6] = [
    "/var/lib/dpkg/status",
    "/var/lib/rpm/Packages",
    "/var/lib/rpm/rpmdb.sqlite",
    "/usr/lib/sysimage/rpm/Packages",
    "/usr/lib/sysimage/rpm/Packages.db",
    "/usr/lib/sysimage/rpm/rpmdb.sqlite",
];
const LOCK_PATIENCE: Duration = Duration::from_mins(5);
const LOCK_POLL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(crate) struct Manager<'a> {
    flavor: Flavor,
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
            patience: PACKAGE_ALLOWANCE - LOCK_PATIENCE,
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

    /// That of its files.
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

    /// dpkg does nothing else until it has ended the work in which it was killed.
    pub(crate) fn recover(self) -> io::Result<()> {
        self.flavor.recover().map_or(Ok(()), |command| self.run(command).map(drop))
    }

    /// Takes away what dpkg keeps of removed packages, unless someone has changed it.
    pub(crate) fn purge(self, packages: &[&Package]) -> io::Result<()> {
        let mut untouched = Vec::new();
        for name in packages.iter().map(|it| self.flavor.exact_name(it)) {
            let differences = self.run(commands::verify(&name))?.text;
            untouched.extend((!differences.contains("??5")).then_some(name));
        }
        if !untouched.is_empty()
            && let Some(complaint) = self.run([commands::purge(), untouched].concat())?.complaint
        {
            tracing::info!(complaint, "a removed package keeps its configuration and its data");
        }
        Ok(())
    }

    fn describe(self, file: &str) -> Result<Package, Failure> {
        let line = self.run(self.flavor.describe(file))?.or_fail(Reason::BadArtifact)?;
        let package = line.lines().find_map(Package::parse);
        package.ok_or_else(|| Failure::bad_artifact(format!("it is no .{}", self.flavor.ending())))
    }

    /// Waits for whoever else is using the package manager.
    fn run(self, argv: Vec<String>) -> io::Result<Output> {
        let began = Instant::now();
        loop {
            let output = self.tools.run(&argv)?;
            let Some(lock) = output.complaint.as_ref().filter(|it| commands::is_about_a_lock(it))
            else {
                return Ok(output);
            };
            if began.elapsed() > LOCK_PATIENCE {
                return Err(io::Error::other(format!(
                    "waited {LOCK_PATIENCE:?} for a lock: {lock}"
                )));
            }
            std::thread::sleep(LOCK_POLL);
        }
    }
}
