//! What kind of host this is, and what the sidecar can do on it.

use std::path::Path;

use refit_api::{Capability, NodeClass, System};
use refit_archive::path;
use rustix::fs::{FileType, StatVfsMountFlags};

use crate::{Executor, OpenError, root::Root};

/// Where plugins put programs. Each destination is checked again before an install.
const PROGRAM_FOLDERS: [&str; 5] =
    ["/usr/local/bin", "/opt", "/var/lib", "/home/kubernetes", "/etc"];
const CONTAINER_MARKS: [&str; 3] = ["/.dockerenv", "/run/.containerenv", "/run/systemd/container"];
/// The `statfs` magic numbers of tmpfs and ramfs.
const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];

#[derive(Clone, Debug, PartialEq)]
pub struct Probe {
    pub system: System,
    pub capabilities: Vec<Capability>,
    /// Never `Edge`, since only a label on the Node gives that class.
    pub class: NodeClass,
}

/// What decides the class, beside the capabilities.
#[derive(Clone, Copy)]
struct Traits {
    writable: bool,
    enforces_selinux: bool,
    in_container: bool,
}

/// `root` takes the plugins' files, and `system` has the operating system's.
pub(crate) fn probe(
    executor: &Executor,
    root: &Root,
    system: &Root,
    state_dir: &Path,
) -> Result<Probe, OpenError> {
    let has = |path| system.leads_to(path).is_some();
    let text =
        |path| system.read(path).ok().map(|text| String::from_utf8_lossy(&text).into_owned());
    let is_on = |path| text(path).is_some_and(|text| text.trim() == "1");

    let on_host = !executor.is_confined();
    let is_root = on_host && rustix::process::geteuid().is_root();
    let writable: Vec<_> = (PROGRAM_FOLDERS.iter())
        .filter_map(|folder| nearest_folder(root, folder))
        .filter(|folder| root.may_write_in(folder))
        .filter_map(|folder| root.filesystem(&folder).ok())
        .collect();
    let state = rustix::fs::statfs(state_dir).map_err(|e| OpenError::at(state_dir)(e.into()))?;
    let loads_modules = has("/proc/modules") && !is_on("/proc/sys/kernel/modules_disabled");
    let capabilities: Vec<_> = [
        (Capability::Root, is_root),
        (Capability::Systemd, on_host && has("/run/systemd/system")),
        (
            Capability::Exec,
            writable.iter().any(|fs| !fs.f_flag.contains(StatVfsMountFlags::NOEXEC)),
        ),
        (Capability::Shell, has("/bin/sh")),
        (Capability::PersistentState, !IN_MEMORY.contains(&(state.f_type as u32))),
        (Capability::KernelModules, is_root && loads_modules),
    ]
    .into_iter()
    .filter_map(|(capability, found)| found.then_some(capability))
    .collect();

    let names_container =
        |environ: String| environ.split('\0').any(|v| v.starts_with("container="));
    let traits = Traits {
        writable: !writable.is_empty(),
        enforces_selinux: is_on("/sys/fs/selinux/enforce"),
        in_container: CONTAINER_MARKS.into_iter().any(has)
            || text("/proc/1/environ").is_some_and(names_container),
    };
    let uname = rustix::system::uname();
    let os_release = text("/etc/os-release").or_else(|| text("/usr/lib/os-release"));
    let os_release = os_release.unwrap_or_default();
    let os = |key| os_field(&os_release, key);
    let system = System {
        arch: uname.machine().to_string_lossy().parse()?,
        // os-release's own default.
        os: os("ID").unwrap_or_else(|| "linux".into()),
        os_like: os("ID_LIKE")
            .iter()
            .flat_map(|it| it.split(' '))
            .take(8)
            .map(Into::into)
            .collect(),
        os_version: os("VERSION_ID").unwrap_or_default(),
        kernel: uname.release().to_string_lossy().into(),
    };
    Ok(Probe { system, class: classify(&capabilities, traits), capabilities })
}

fn nearest_folder(root: &Root, folder: &str) -> Option<String> {
    let mut folder = root.resolve(folder).ok()?;
    while root.kind(&folder).ok()? != Some(FileType::Directory) {
        folder.truncate(path::parent(&folder).len());
    }
    Some(folder)
}

fn classify(capabilities: &[Capability], traits: Traits) -> NodeClass {
    let lacks = |capability| !capabilities.contains(&capability);
    if lacks(Capability::Root) || !traits.writable {
        NodeClass::Restricted
    } else if lacks(Capability::Exec) || lacks(Capability::Shell) || traits.enforces_selinux {
        NodeClass::Hardened
    } else if lacks(Capability::Systemd) && traits.in_container {
        NodeClass::Container
    } else {
        NodeClass::Server
    }
}

fn os_field(os_release: &str, key: &str) -> Option<String> {
    let mut lines = os_release.lines();
    let value = lines.find_map(|line| line.trim().strip_prefix(key)?.strip_prefix('='))?;
    Some(value.trim_matches(['"', '\'']).chars().take(64).collect())
        .filter(|it: &String| !it.is_empty())
}

#[cfg(test)]
mod tests {
    use super::{Capability::*, *};

    #[test]
    fn the_strictest_class_that_fits_wins() {
        let plain = Traits { writable: true, enforces_selinux: false, in_container: false };
        let server = [Root, Exec, Shell, Systemd];
        for (capabilities, traits, class) in [
            (&server[..], plain, NodeClass::Server),
            (&server[..], Traits { in_container: true, ..plain }, NodeClass::Server),
            (&server[..3], Traits { in_container: true, ..plain }, NodeClass::Container),
            (&server[..2], Traits { in_container: true, ..plain }, NodeClass::Hardened),
            (&server[..], Traits { enforces_selinux: true, ..plain }, NodeClass::Hardened),
            (&server[..], Traits { writable: false, ..plain }, NodeClass::Restricted),
            (&server[1..], plain, NodeClass::Restricted),
        ] {
            assert_eq!(classify(capabilities, traits), class, "{capabilities:?}");
        }
    }

    #[test]
    fn an_os_field_is_found_by_its_whole_name() {
        let field = |key| os_field("VERSION_ID=9\nID_LIKE='rhel fedora'\nID=\"rocky\"\n", key);
        assert_eq!(field("ID").unwrap(), "rocky");
        assert_eq!(field("ID_LIKE").unwrap(), "rhel fedora");
        assert_eq!(field("VERSION"), None);
    }
}
