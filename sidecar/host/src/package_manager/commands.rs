//! Pure: the command lines of each package manager, and what its answers mean.

use percent_encoding::percent_decode_str;
use refit_api::System;

use crate::package::{Package, Wish};

/// Nothing asks a question, and nothing restarts other services afterwards.
pub(super) const ENV: [(&str, &str); 4] = [
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("APT_LISTCHANGES_FRONTEND", "none"),
    ("UCF_FORCE_CONFFOLD", "1"),
    ("NEEDRESTART_SUSPEND", "1"),
];

/// It never removes a package, and never takes a name for a pattern.
const APT: &str = "apt-get install --yes --no-remove --no-install-recommends --allow-downgrades \
    --reinstall -o APT::Cmd::Pattern-Only=true -o Dpkg::Use-Pty=false";
const DNF: &str = "dnf --assumeyes --setopt=install_weak_deps=false";
const ZYPPER: &str = "install --no-recommends --oldpackage";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flavor {
    Apt,
    Dnf,
    Zypper,
}

fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(Into::into).collect()
}

fn and(line: &str, last: &[&str]) -> Vec<String> {
    words(line).into_iter().chain(last.iter().map(|it| (*it).into())).collect()
}

/// The line that [`Package::parse`] reads.
fn dpkg_format(state: &str) -> String {
    format!(
        r"${{Package}}\t${{Architecture}}\t${{Version}}\t{state}\t${{Provides}}\t${{Pre-Depends}},${{Depends}}\n"
    )
}

fn rpm_format(files: &str) -> String {
    format!(
        r"%{{NAME}}\t%{{ARCH}}\t%{{EVR}}\tinstalled\t[%{{PROVIDENAME}},]{files}\t[%{{REQUIRENAME}},]\n"
    )
}

impl Flavor {
    /// Decides by the distribution, since a host may also have another one's package manager
    /// installed.
    pub(super) fn of(system: &System) -> Option<Self> {
        [&system.os].into_iter().chain(&system.os_like).find_map(|os| match &**os {
            "debian" | "ubuntu" => Some(Self::Apt),
            "rhel" | "fedora" | "centos" | "amzn" | "azurelinux" | "openEuler" => Some(Self::Dnf),
            "suse" | "opensuse" | "sles" => Some(Self::Zypper),
            _ => None,
        })
    }

    pub(super) fn program(self) -> &'static str {
        match self {
            Self::Apt => "apt-get",
            Self::Dnf => "dnf",
            Self::Zypper => "zypper",
        }
    }

    pub(super) fn ending(self) -> &'static str {
        if self == Self::Apt { "deb" } else { "rpm" }
    }

    pub(super) fn list(self) -> Vec<String> {
        match self {
            Self::Apt => {
                and("dpkg-query --show --showformat", &[&dpkg_format("${db:Status-Status}")])
            }
            _ => and("rpm --query --all --queryformat", &[&rpm_format("")]),
        }
    }

    pub(super) fn describe(self, file: &str) -> Vec<String> {
        match self {
            Self::Apt => and("dpkg-deb --show --showformat", &[&dpkg_format("installed"), file]),
            _ => and(
                "rpm --query --package --nomanifest --queryformat",
                &[&rpm_format("[%{FILENAMES},]"), file],
            ),
        }
    }

    /// dnf would otherwise trust lists that are two days old.
    pub(super) fn refresh(self) -> Vec<String> {
        words(match self {
            Self::Apt => "apt-get update",
            Self::Dnf => "dnf --assumeyes --refresh makecache",
            Self::Zypper => "zypper --non-interactive refresh",
        })
    }

    /// The caller appends names and files. `again` is for a version that is installed. The package
    /// manager checks what it downloads against the host's own keys.
    pub(super) fn download(self, folder: &str, again: bool) -> Vec<String> {
        let (verb, force) = if again { ("reinstall", "--force") } else { ("install", "") };
        words(&match self {
            Self::Apt => format!("{APT} --download-only -o Dir::Cache::archives={folder}"),
            Self::Dnf => format!("{DNF} {verb} --downloadonly --destdir={folder}"),
            Self::Zypper => format!(
                "zypper --non-interactive --pkg-cache-dir {folder} {ZYPPER} --download-only {force}"
            ),
        })
    }

    /// The options for local files. zypper must be told to accept unsigned ones, which Refit has
    /// verified by digest.
    pub(super) fn for_files(self) -> Vec<String> {
        words(if self == Self::Zypper { "--allow-unsigned-rpm" } else { "" })
    }

    /// The caller appends files. Nothing is downloaded, and changed configuration is kept.
    pub(super) fn install(self) -> Vec<String> {
        words(&match self {
            Self::Apt => format!(
                "{APT} -o Dpkg::Options::=--force-confold -o Dir::Etc::SourceList=/dev/null \
                 -o Dir::Etc::SourceParts=/dev/null -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache="
            ),
            Self::Dnf => format!("{DNF} --disablerepo=* install"),
            Self::Zypper => format!(
                "zypper --non-interactive --no-remote --no-refresh {ZYPPER} --allow-unsigned-rpm"
            ),
        })
    }

    /// Uses dpkg or rpm directly, since apt, dnf and zypper would remove other packages too.
    pub(super) fn remove(self) -> Vec<String> {
        words(if self == Self::Apt {
            "dpkg --remove --force-remove-reinstreq"
        } else {
            "rpm --erase"
        })
    }

    pub(super) fn recover(self) -> Option<Vec<String>> {
        (self == Self::Apt).then(|| words("dpkg --force-confold --configure --pending"))
    }

    pub(super) fn wished_name(self, Wish { name, version }: &Wish) -> String {
        let separator = if self == Self::Dnf { '-' } else { '=' };
        version.as_ref().map_or(name.clone(), |version| format!("{name}{separator}{version}"))
    }

    /// One package, for the package manager.
    pub(super) fn versioned_name(self, package: &Package) -> String {
        let Package { name, arch, version, .. } = package;
        match self {
            Self::Apt => format!("{}={version}", package.id()),
            Self::Dnf => self.exact_name(package),
            Self::Zypper => format!("{name}.{arch}={version}"),
        }
    }

    /// One package, for dpkg or rpm.
    pub(super) fn exact_name(self, Package { name, arch, version, .. }: &Package) -> String {
        if self == Self::Apt {
            format!("{name}:{arch}")
        } else {
            format!("{name}-{version}.{arch}")
        }
    }

    /// Where apt keeps a package that it has installed, until someone cleans up.
    pub(super) fn cached(self, Package { name, arch, version, .. }: &Package) -> Option<String> {
        let version = version.replace(':', "%3a");
        (self == Self::Apt).then(|| format!("/var/cache/apt/archives/{name}_{version}_{arch}.deb"))
    }

    /// The packages that a download's summary says would be removed or replaced.
    pub(super) fn removals(self, summary: &str) -> Vec<&str> {
        let lines = summary.lines().map(str::trim);
        match self {
            Self::Apt => Vec::new(),
            Self::Dnf => {
                let replaced =
                    lines.filter_map(|it| it.strip_prefix("replacing ")?.split_whitespace().next());
                let arches = ["noarch", "x86_64", "aarch64", "i686", "ppc64le", "s390x"];
                replaced
                    .map(|it| {
                        it.rsplit_once('.')
                            .filter(|it| arches.contains(&it.1))
                            .map_or(it, |it| it.0)
                    })
                    .collect()
            }
            Self::Zypper => {
                let list = lines.skip_while(|it| !it.ends_with("going to be REMOVED:")).skip(1);
                list.take_while(|it| !it.is_empty()).flat_map(str::split_whitespace).collect()
            }
        }
    }
}

pub(super) fn verify(name: &str) -> Vec<String> {
    and("dpkg --verify", &[name])
}

pub(super) fn files(name: &str) -> Vec<String> {
    and("dpkg-query --listfiles", &[name])
}

/// Asks which packages own the paths that the caller appends.
pub(super) fn owners() -> Vec<String> {
    words("dpkg-query --search")
}

/// Some packages delete their users' data and settings when they are purged. So the purge runs in a
/// sandbox that shows empty folders in place of the host's, except for the records of dpkg, systemd
/// and their helpers. Among those, it cannot change the paths in `read_only`.
pub(super) fn purge(name: &str, read_only: &[String]) -> Vec<String> {
    let runlevels = String::from_iter("0123456S".chars().map(|it| format!(" -/etc/rc{it}.d")));
    let properties = [
        "ProtectSystem=strict",
        "ProtectHome=tmpfs",
        "PrivateTmp=yes",
        "ReadWritePaths=/run",
        "TemporaryFileSystem=/etc /var /srv /opt",
        "BindReadOnlyPaths=/etc/passwd /etc/group -/etc/alternatives -/etc/debconf.conf",
        "BindPaths=/var/lib/dpkg -/var/cache/debconf -/var/lib/systemd -/var/lib/ucf",
        &format!("BindPaths=/etc/systemd/system{runlevels}"),
        "Environment=DEBIAN_FRONTEND=noninteractive",
    ];
    let confined = words("systemd-run --wait --pipe --quiet --collect");
    let properties = properties.map(|it| format!("--property={it}")).into();
    let kept =
        read_only.iter().map(|it| format!("--property=ReadOnlyPaths=-{}", it.replace('\\', r"\\")));
    [confined, properties, kept.collect(), and("dpkg --no-triggers --purge", &[name])].concat()
}

pub(super) fn is_about_a_lock(complaint: &str) -> bool {
    let phrases =
        ["Could not get lock", "locked by another", "is locked by", "create transaction lock"];
    phrases.iter().any(|phrase| complaint.contains(phrase))
}

/// From the answer to apt's `--print-uris`.
pub(super) fn local_files(uris: &str) -> impl Iterator<Item = String> {
    let paths = uris.lines().filter_map(|line| line.strip_prefix("'file:")?.split_once("' "));
    paths.map(|(path, _)| percent_decode_str(path).decode_utf8_lossy().into())
}
