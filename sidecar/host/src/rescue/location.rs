//! Where the host itself sees the state folder, which the sidecar sees through a mount.

use std::{fs, io};

use refit_archive::path;

use crate::{root::is_same_file, site::Site};

pub(super) fn state_folder_on_host(site: &Site) -> io::Result<String> {
    let text = |path| fs::canonicalize(path).map(|path| path.to_string_lossy().into_owned());
    let (folder, host) = (text(&*site.state.dir)?, text(site.executor.root())?);
    let mountinfo = fs::read_to_string("/proc/self/mountinfo")?;
    let ours = site.state.root.stat("")?;
    let is_ours = |path: &String| {
        let theirs = site.root.stat(path).ok().flatten();
        ours.zip(theirs).is_some_and(|(a, b)| is_same_file(&a, &b))
    };
    candidates(&mountinfo, &folder, host.trim_end_matches('/')).find(is_ours).ok_or_else(|| {
        io::Error::other(format!("{folder} is not a folder of the host; mount it as a hostPath"))
    })
}

struct Mount<'a> {
    device: &'a str,
    /// The folder of its filesystem that is mounted.
    source: String,
    point: String,
}

/// The paths beneath `host` at which other mounts of the same filesystem show `folder`.
fn candidates(mountinfo: &str, folder: &str, host: &str) -> impl Iterator<Item = String> + use<> {
    let plain = |path: &str| path.trim_end_matches('/').replace("\\040", " ");
    let mounts: Vec<_> = (mountinfo.lines())
        .filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, _, device, source, point, ..] => {
                Some(Mount { device, source: plain(source), point: plain(point) })
            }
            _ => None,
        })
        .collect();
    let mut found = vec![folder.to_owned()];
    for ours in &mounts {
        let Some(rest) = path::beneath(folder, &ours.point) else { continue };
        let in_filesystem = format!("{}{rest}", ours.source);
        found.extend(mounts.iter().filter(|it| it.device == ours.device).filter_map(|theirs| {
            let rest = path::beneath(&in_filesystem, &theirs.source)?;
            Some(format!("{}{rest}", path::beneath(&theirs.point, host)?))
        }));
    }
    found.into_iter()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_traced_through_its_filesystem_to_the_hosts_mount_of_it() {
        let mountinfo = "1 0 0:9 / / rw\n\
                         2 1 8:1 / /host rw\n\
                         3 2 8:2 /@data /host/my\\040data rw\n\
                         4 1 8:2 /@data/refit /var/lib/refit rw\n";
        let found: Vec<_> = candidates(mountinfo, "/var/lib/refit", "/host").collect();
        assert_eq!(found, ["/var/lib/refit", "/my data/refit"]);
    }
}
