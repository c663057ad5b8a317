//! Users and groups, from `USER` or `USER:GROUP` to their numbers on this host.

use crate::{
    Failure,
    root::{Owner, Root},
};

/// The host's `/etc/passwd` and `/etc/group`.
#[derive(Debug)]
pub(crate) struct Accounts {
    users: String,
    groups: String,
}

impl Accounts {
    /// `None` unless the sidecar is root, since only root can run as another user or change a
    /// file's owner.
    pub(crate) fn read(system: &Root) -> Option<Self> {
        let text = |path| String::from_utf8_lossy(&system.read(path).unwrap_or_default()).into();
        let is_root = rustix::process::geteuid().is_root();
        is_root.then(|| Self { users: text("/etc/passwd"), groups: text("/etc/group") })
    }

    /// Looks up `USER` or `USER:GROUP`. The group defaults to the user's primary group, and a
    /// numeric id need not be listed.
    pub(crate) fn find(&self, account: &str) -> Result<Owner, Failure> {
        let unknown = |kind, name| {
            Failure::unsupported(format!(
                "the host has no {kind} {name}; give its number, or add it in an earlier release"
            ))
        };
        let (user, group) = account.split_once(':').map_or((account, None), |(u, g)| (u, Some(g)));
        let uid = number(user).or_else(|| field(&self.users, user, 2));
        let uid = uid.ok_or_else(|| unknown("user", user))?;
        let gid = match group {
            None => field(&self.users, user, 3).unwrap_or(uid),
            Some(group) => (number(group).or_else(|| field(&self.groups, group, 2)))
                .ok_or_else(|| unknown("group", group))?,
        };
        Ok(Owner { user: uid, group: gid })
    }
}

/// Refuses the largest id, which `chown` takes to mean "leave it as it is".
fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

/// A column of the entry that has this name or id.
fn field(table: &str, key: &str, column: usize) -> Option<u32> {
    let mut entries = table.lines().map(|line| line.split(':').collect::<Vec<_>>());
    number(entries.find(|entry| entry[0] == key || entry.get(2) == Some(&key))?.get(column)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_find_the_same_account() {
        let (users, groups) = ("\nweb:x:33:44::/:\n".into(), "adm:x:4:web\n".into());
        let accounts = Accounts { users, groups };
        for (account, user, group) in
            [("web", 33, 44), ("33", 33, 44), ("web:adm", 33, 4), ("7", 7, 7), ("7:8", 7, 8)]
        {
            assert_eq!(accounts.find(account), Ok(Owner { user, group }), "{account}");
        }
        for (account, words) in
            [("we", "no user we;"), ("web:x", "no group x;"), ("4294967295", "no user")]
        {
            assert!(accounts.find(account).unwrap_err().message.contains(words), "{account}");
        }
    }
}
