//! Paths within some root, be it a host's or an archive's: `/a/b`, with `""` for the root itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

/// Bounds the work that links can cause, and so ends their loops.
const MAX_STEPS: usize = 1024;

/// The folder and the name.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

pub fn parent(path: &str) -> &str {
    split(path).0
}

/// The folders above `path`, nearest first, without the root.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(end, _)| &path[..end]).filter(|folder| !folder.is_empty())
}

/// The folders above any of `paths`. It takes time for each folder, however many paths share it.
pub fn folders_above<'a, P: AsRef<str> + ?Sized + 'a>(
    paths: impl Iterator<Item = &'a P>,
) -> BTreeSet<&'a str> {
    let mut folders = BTreeSet::new();
    paths.for_each(|path| _ = ancestors(path.as_ref()).all(|folder| folders.insert(folder)));
    folders
}

/// What follows `top`, if `path` is `top` or lies beneath it.
pub fn beneath<'a>(path: &'a str, top: &str) -> Option<&'a str> {
    path.strip_prefix(top).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The entries at and beneath `top`.
pub fn subtree<'a, T>(
    tree: &'a BTreeMap<String, T>,
    top: &str,
) -> impl Iterator<Item = (&'a String, &'a T)> + use<'a, T> {
    // `0` is the character after `/`.
    tree.get_key_value(top).into_iter().chain(tree.range(format!("{top}/")..format!("{top}0")))
}

pub fn shown(path: &str) -> &str {
    if path.is_empty() { "/" } else { path }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Resolved {
    /// Free of links, `.` and `..`. It need not exist.
    pub path: String,
    /// An absolute link or a `..` would have left the root, had it not been held inside.
    pub escaped: bool,
}

/// Follows links as the kernel would after a `chroot`. `read_link` gets only resolved paths.
pub fn resolve(
    path: &str,
    mut read_link: impl FnMut(&str) -> io::Result<Option<String>>,
) -> io::Result<Resolved> {
    let mut resolved = Resolved::default();
    let mut ahead: Vec<String> = path.rsplit('/').map(Into::into).collect();
    for _ in 0..MAX_STEPS {
        let Some(name) = ahead.pop() else { return Ok(resolved) };
        match name.as_str() {
            "" | "." => {}
            ".." => {
                resolved.escaped |= resolved.path.is_empty();
                resolved.path.truncate(parent(&resolved.path).len());
            }
            _ => {
                let next = format!("{}/{name}", resolved.path);
                let Some(target) = read_link(&next)? else {
                    resolved.path = next;
                    continue;
                };
                if target.starts_with('/') {
                    resolved = Resolved { path: String::new(), escaped: true };
                }
                ahead.extend(target.rsplit('/').map(Into::into));
            }
        }
    }
    Err(io::Error::other(format!("{path}: too many levels of folders or symbolic links")))
}

/// Whether a name fits a pattern in which `*` stands for any text.
pub fn matches(pattern: &str, name: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inside = name.strip_prefix(head).and_then(|it| it.strip_suffix(tail));
    inside
        .and_then(|it| middle.split('*').try_fold(it, |it, part| Some(it.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn follow(path: &str) -> io::Result<Resolved> {
        let links = [("/var/run", "/run"), ("/bin", "usr/bin"), ("/up", "../.."), ("/o", "o")];
        resolve(path, |path| Ok(links.iter().find(|link| link.0 == path).map(|link| link.1.into())))
    }

    #[test]
    fn links_are_followed_and_held_inside_the_root() {
        for (typed, path, escaped) in [
            ("/bin/./sh", "/usr/bin/sh", false),
            ("/bin/../lib", "/usr/lib", false),
            ("/var/run/a", "/run/a", true),
            ("/up/etc", "/etc", true),
        ] {
            assert_eq!(follow(typed).unwrap(), Resolved { path: path.into(), escaped });
        }
    }

    #[test]
    fn a_loop_of_links_is_an_error() {
        assert!(follow("/o/a").unwrap_err().to_string().contains("too many levels"));
    }

    #[test]
    fn a_shared_prefix_is_not_a_shared_folder() {
        assert_eq!(beneath("/opt/a/b", "/opt/a"), Some("/b"));
        assert_eq!(beneath("/opt/ab", "/opt/a"), None);
    }
}
