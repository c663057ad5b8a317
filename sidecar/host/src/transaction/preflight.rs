//! Refuses, before anything is written, a plan that the host's filesystems would refuse.

use std::{collections::BTreeMap, io};

use refit_api::Reason;
use refit_archive::path;
use rustix::fs::{FileType, StatVfs, StatVfsMountFlags};

use crate::{Failure, failure::size, resource::Step, root::Root};

/// What a plan asks of one folder that exists, or of one filesystem.
#[derive(Default)]
struct Demand<'a> {
    /// The size of each new file, link and folder.
    sizes: Vec<u64>,
    program: Option<&'a str>,
}

/// A change that `goes_back` may also use the room that is reserved for root.
pub(super) fn preflight(root: &Root, steps: &[Step], goes_back: bool) -> Result<(), Failure> {
    let mut filesystems = BTreeMap::new();
    for (folder, demand) in demands(root, steps)? {
        let mut filesystem = root.filesystem(folder)?;
        if goes_back {
            filesystem.f_bavail = filesystem.f_bfree;
        }
        let shown = path::shown(folder);
        check_access(shown, filesystem.f_flag, root.may_write_in(folder), demand.program)?;
        let device = root.stat(folder)?.map(|stat| stat.st_dev);
        filesystems.entry(device).or_insert((shown, filesystem, Vec::new())).2.extend(demand.sizes);
    }
    filesystems
        .values()
        .try_for_each(|(folder, filesystem, sizes)| check_room(folder, filesystem, sizes))
}

fn demands<'a>(root: &Root, steps: &'a [Step]) -> io::Result<BTreeMap<&'a str, Demand<'a>>> {
    // For each folder that has come up: itself, or else the nearest above it that exists.
    let (mut demands, mut existing) = (BTreeMap::<_, Demand>::new(), BTreeMap::from([("", "")]));
    for footprint in steps.iter().filter_map(|step| step.footprint()).filter(|it| !it.is_cleanup) {
        let folder = path::parent(footprint.path);
        let unknown = path::ancestors(footprint.path).take_while(|it| !existing.contains_key(it));
        for folder in Vec::from_iter(unknown).into_iter().rev() {
            let exists = root.kind(folder)? == Some(FileType::Directory);
            existing.insert(folder, if exists { folder } else { existing[path::parent(folder)] });
        }
        let demand = demands.entry(existing[folder]).or_default();
        demand.sizes.extend(footprint.bytes);
        demand.program = demand.program.or(footprint.is_program.then_some(footprint.path));
    }
    Ok(demands)
}

fn check_access(
    folder: &str,
    mount: StatVfsMountFlags,
    may_write: bool,
    program: Option<&str>,
) -> Result<(), Failure> {
    let cause = match program {
        _ if mount.contains(StatVfsMountFlags::RDONLY) => "is mounted read-only".into(),
        _ if !may_write => "is not writable by the sidecar".into(),
        Some(program) if mount.contains(StatVfsMountFlags::NOEXEC) => {
            format!("is mounted noexec, and {program} is executable")
        }
        _ => return Ok(()),
    };
    Err(Failure::unsupported(format!("{folder} {cause}; install elsewhere or exclude this node")))
}

/// Whether new files of these sizes fit. The blocks reserved for root are left to the system.
pub(crate) fn check_room(folder: &str, filesystem: &StatVfs, sizes: &[u64]) -> Result<(), Failure> {
    let block = filesystem.f_frsize.max(1);
    let needed: u64 = sizes.iter().map(|size| size.next_multiple_of(block)).sum();
    let free = filesystem.f_bavail.saturating_mul(block);
    // A total of zero means that the filesystem keeps no such count.
    let shortage = if filesystem.f_blocks > 0 && needed > free {
        format!("{} free, and {} is needed", size(free), size(needed))
    } else if filesystem.f_files > 0 && sizes.len() as u64 > filesystem.f_favail {
        format!("{} free inodes, and {} are needed", filesystem.f_favail, sizes.len())
    } else {
        return Ok(());
    };
    Err(Failure::new(
        Reason::WriteFailed,
        format!("{folder} has {shortage}; make room on the node"),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_names_its_cause() {
        for (mount, may_write, cause) in [
            (StatVfsMountFlags::RDONLY, false, "/opt is mounted read-only"),
            (StatVfsMountFlags::empty(), false, "/opt is not writable"),
            (StatVfsMountFlags::NOEXEC, true, "/opt is mounted noexec, and /opt/a is executable"),
        ] {
            let failure = check_access("/opt", mount, may_write, Some("/opt/a")).unwrap_err();
            assert_eq!(failure.reason, Reason::Unsupported);
            assert!(failure.message.starts_with(cause), "{failure}");
        }
        assert_eq!(check_access("/opt", StatVfsMountFlags::NOEXEC, true, None), Ok(()));
    }

    #[test]
    fn small_files_count_as_whole_blocks_and_inodes() {
        let mut disk = rustix::fs::statvfs(".").unwrap();
        (disk.f_frsize, disk.f_blocks, disk.f_bavail, disk.f_files, disk.f_favail) =
            (4096, 9, 2, 9, 3);
        let refusal = |sizes| check_room("/opt", &disk, sizes).unwrap_err().to_string();
        assert_eq!(check_room("/opt", &disk, &[1, 4096]), Ok(()));
        assert!(refusal(&[1, 1, 1]).starts_with("/opt has 8.0 KiB free, and 12.0 KiB is needed"));
        assert!(refusal(&[0, 0, 0, 0]).starts_with("/opt has 3 free inodes"));
    }
}
