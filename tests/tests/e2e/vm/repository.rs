//! Small repositories of real packages, which a test makes and serves.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use refit_testbed::kubelet::{Node, require};
use refit_testbed::origin::{Origin, sha256};
use refit_testbed::paths::{scratch, text};
use refit_testbed::process::Cmd;
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Manager {
    Apt,
    Dnf,
    Zypper,
}

pub(super) struct Repository {
    manager: Manager,
    dir: TempDir,
}

impl Repository {
    pub(super) fn new(manager: Manager) -> Result<Self> {
        Ok(Self { manager, dir: scratch("repository")? })
    }

    pub(super) fn of_debs(folder: &Path) -> Result<Self> {
        let repository = Self::new(Manager::Apt)?;
        for (i, file) in files(folder)?.iter().filter(|it| text(it).ends_with(".deb")).enumerate() {
            fs::copy(file, repository.dir.path().join(format!("{i}.deb")))?;
        }
        Ok(repository)
    }

    /// Adds a package with `/etc/NAME.conf` and `/usr/bin/NAME`, which both hold its version.
    /// `needs` is in rpm's syntax. A Debian package also has a service, runs `script` after its
    /// install, and deletes its data folders when it is purged.
    pub(super) fn add(
        &self,
        name: &str,
        version: u8,
        needs: &[&str],
        script: &str,
    ) -> Result<PathBuf> {
        let work = scratch("package")?;
        let (root, own) =
            (work.path().join("root"), [format!("/etc/{name}.conf"), format!("/usr/bin/{name}")]);
        let put = |path: &str, content: String| {
            Cmd::new("install")
                .args(["-D", "/proc/self/fd/0"])
                .arg(root.join(&path[1..]))
                .stdin(content)
                .run()
        };
        own.iter().try_for_each(|path| put(path, format!("{version}\n")).map(drop))?;
        if self.manager == Manager::Apt {
            let need = |it: &&str| {
                it.split_once(' ').map_or((*it).into(), |(name, range)| format!("{name} ({range})"))
            };
            let depends = Vec::from_iter(needs.iter().map(need)).join(", ");
            let about = format!(
                "Package: {name}\nVersion: {version}-1\nArchitecture: all\nDepends: {depends}\n"
            );
            put("/DEBIAN/control", about + "Maintainer: Refit\nDescription: a test\n")?;
            let unit = "[Service]\nExecStart=sleep inf\n[Install]\nWantedBy=multi-user.target\n";
            put(&format!("/usr/lib/systemd/system/{name}.service"), unit.into())?;
            put("/DEBIAN/conffiles", format!("{}\n", own[0]))?;
            put("/DEBIAN/postinst", format!("#!/bin/sh\n{script}\n"))?;
            put(
                "/DEBIAN/postrm",
                format!(
                    "#!/bin/sh\n[ $1 != purge ] || rm -rf /var/lib/{name} /var/log/{name} /etc/{name}\n"
                ),
            )?;
            let file = self.dir.path().join(format!("{name}-{version}.deb"));
            return Cmd::new("dpkg-deb").arg("--build").args([&root, &file]).run().map(|_| file);
        }
        let requires = String::from_iter(needs.iter().map(|it| format!("Requires: {it}\n")));
        let spec = format!(
            "Name: {name}\nVersion: {version}\nRelease: 1\nSummary: a test\nLicense: Apache-2.0\nBuildArch: noarch\n\
             {requires}%description\n%install\ncp -r {}/. %{{buildroot}}\n%files\n%config(noreplace) {}\n{}\n",
            root.display(),
            own[0],
            own[1]
        );
        fs::write(work.path().join("spec"), spec)?;
        let folders = [
            format!("_topdir {}", text(work.path())),
            format!("_rpmdir {}", text(self.dir.path())),
        ];
        let build =
            Cmd::new(require("/usr/bin/rpmbuild", "rpm")?).arg("-bb").arg(work.path().join("spec"));
        build.args(folders.iter().flat_map(|it| ["--define", it])).run()?;
        Ok(self.dir.path().join(format!("noarch/{name}-{version}-1.noarch.rpm")))
    }

    fn index_debs(&self) -> Result<()> {
        let dir = self.dir.path();
        let mut index = String::new();
        for file in files(dir)?.iter().filter(|it| text(it).ends_with(".deb")) {
            let (name, content) = (text(file.strip_prefix(dir)?), fs::read(file)?);
            index += &Cmd::new("dpkg-deb").arg("--field").arg(file).run()?;
            index += &format!(
                "Filename: {name}\nSize: {}\nSHA256: {}\n\n",
                content.len(),
                &sha256(&content)[7..]
            );
        }
        Ok(fs::write(dir.join("Packages"), index)?)
    }

    /// Makes it apt's only repository, in a folder of the node.
    pub(super) fn copy_to(&self, node: &Node, folder: &str) -> Result<()> {
        self.index_debs()?;
        for file in files(self.dir.path())? {
            let name = text(file.strip_prefix(self.dir.path())?);
            node.write(&format!("{folder}/{name}"), 0o644, fs::read(&file)?)?;
        }
        node.write("/etc/apt/sources.list", 0o644, format!("deb [trusted=yes] file:{folder} /\n"))
    }

    /// Makes it the node's only repository.
    pub(super) fn serve(&self, origin: &Origin, node: &Node) -> Result<()> {
        let (dir, url) = (self.dir.path(), origin.url("/"));
        if self.manager == Manager::Apt {
            self.index_debs()?;
            node.write("/etc/apt/sources.list", 0o644, format!("deb [trusted=yes] {url} /\n"))?;
        } else {
            Cmd::new(require("/usr/bin/createrepo_c", "createrepo-c")?).arg(dir).run()?;
            let folder = if self.manager == Manager::Dnf { "yum.repos.d" } else { "zypp/repos.d" };
            let settings = format!("[test]\nname=test\nbaseurl={url}\ngpgcheck=0\n");
            node.write(&format!("/etc/{folder}/test.repo"), 0o644, settings)?;
        }
        for file in files(dir)? {
            origin.publish(&format!("/{}", text(file.strip_prefix(dir)?)), fs::read(&file)?);
        }
        Ok(())
    }
}

fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    Ok(Cmd::new("find").arg(folder).args(["-type", "f"]).run()?.lines().map(Into::into).collect())
}
