//! Why a host will not execute a program, which the error alone does not say.

use refit_api::Reason;
use refit_archive::path;
use rustix::fs::StatVfsMountFlags;

use crate::{Failure, root::Root};

/// What stands in the way of a program that could not be executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Obstacle {
    Missing,
    /// The release's own mistake, on every node: it must count against the revision.
    NoExecutableBit,
    NoExecMount,
    SeLinux,
    Unknown,
}

impl Obstacle {
    /// `candidates` are the paths that the program may have, in the order of the search.
    pub(super) fn find(system: &Root, candidates: &[String]) -> Self {
        let found = candidates.iter().find_map(|candidate| {
            let path = system.resolve(candidate).ok()?;
            system.stat(&path).ok()?.map(|stat| (path, stat))
        });
        let Some((path, stat)) = found else { return Self::Missing };
        let mount = system.filesystem(path::parent(&path));
        if stat.st_mode & 0o111 == 0 {
            Self::NoExecutableBit
        } else if mount.is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::NOEXEC)) {
            Self::NoExecMount
        } else if system.read("/sys/fs/selinux/enforce").is_ok_and(|it| it.trim_ascii() == b"1") {
            Self::SeLinux
        } else {
            Self::Unknown
        }
    }

    /// `is_refusal`: the error is known to be one of permission.
    pub(super) fn explain(self, error: String, is_refusal: bool) -> Failure {
        let (reason, cause) = match self {
            Self::Missing => (Reason::StartFailed, "there is no such file"),
            Self::NoExecutableBit => (Reason::StartFailed, "it is not executable; set its mode"),
            Self::NoExecMount => (Reason::Denied, "its filesystem is mounted noexec; move it"),
            Self::SeLinux if is_refusal => (Reason::Denied, "SELinux enforces; see its audit log"),
            Self::Unknown if is_refusal => (Reason::Denied, "the host forbids this user to run it"),
            Self::SeLinux | Self::Unknown => {
                (Reason::StartFailed, "check its architecture, interpreter and user")
            }
        };
        Failure::new(reason, format!("{error}: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_hosts_refusals_are_denials() {
        for (obstacle, is_refusal, reason) in [
            (Obstacle::NoExecutableBit, true, Reason::StartFailed),
            (Obstacle::NoExecMount, false, Reason::Denied),
            (Obstacle::SeLinux, true, Reason::Denied),
            (Obstacle::SeLinux, false, Reason::StartFailed),
            (Obstacle::Unknown, true, Reason::Denied),
        ] {
            assert_eq!(obstacle.explain(String::new(), is_refusal).reason, reason, "{obstacle:?}");
        }
    }
}
