//! Pure: the packages of a host or of an archive, and which of them need which.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// A host can have a package for one of these architectures beside the native one.
const SECOND_ARCHITECTURES: [&str; 5] = ["i386", "i586", "i686", "armhf", "armv7hl"];
/// What an rpm provides if its versions stand side by side, as kernels do.
const SIDE_BY_SIDE: [&str; 2] = ["installonlypkg(", "multiversion("];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) arch: String,
    pub(crate) version: String,
    pub(crate) state: State,
    /// Only names, here and in `needs`. Checking versions is left to the package manager.
    pub(crate) provides: Vec<String>,
    /// Each is met by any one of its alternatives.
    needs: Vec<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum State {
    Installed,
    /// Its install or its removal did not end.
    Broken,
    /// dpkg has removed it, and kept its configuration.
    Removed,
}

/// What a host had of a package before Refit changed it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Before {
    Nothing,
    Configuration,
    Version(String),
}

/// A package by name, perhaps at one version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Wish {
    pub(crate) name: String,
    pub(crate) version: Option<String>,
}

/// Packages by their ids.
#[derive(Clone, Debug, Default)]
pub(crate) struct Database(pub(crate) BTreeMap<String, Package>);

impl Package {
    /// From the name, architecture, version, state, provides and needs, with tabs between them.
    /// Commas divide a list, and bars the alternatives of a need.
    pub(crate) fn parse(line: &str) -> Option<Self> {
        let [name, arch, version, state, provides, needs] =
            line.split('\t').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let state = match state {
            "installed" | "triggers-awaited" | "triggers-pending" => State::Installed,
            "config-files" => State::Removed,
            "not-installed" => return None,
            _ => State::Broken,
        };
        let bare =
            |text: &str| Some(text.split_whitespace().next()?.trim_end_matches(":any").to_owned());
        // As in a repository's index, only an rpm's programs and its files in `/etc` count as
        // provided.
        let is_asked_for =
            |it: &&str| !it.starts_with('/') || it.contains("bin/") || it.starts_with("/etc/");
        let mut all = Vec::new();
        for need in needs.split(',') {
            match need.strip_prefix('(') {
                // To keep too much is harmless, so each word of rpm's `(a or b)` counts as a need.
                Some(words) => all.extend(words.split(' ').map(|it| vec![unbracketed(it).into()])),
                None => all.push(need.split('|').filter_map(bare).collect()),
            }
        }
        all.retain(|alternatives| !alternatives.is_empty());
        let provides = provides.split(',').filter(is_asked_for).filter_map(bare).collect();
        Some(Self {
            name: name.into(),
            arch: arch.into(),
            version: version.into(),
            state,
            provides,
            needs: all,
        })
    }

    /// A host has at most one package of an id.
    pub(crate) fn id(&self) -> String {
        let Self { name, arch, version, .. } = self;
        if self.provides.iter().any(|it| SIDE_BY_SIDE.iter().any(|mark| it.starts_with(mark))) {
            format!("{name}-{version}")
        } else if SECOND_ARCHITECTURES.contains(&&**arch) {
            format!("{name}:{arch}")
        } else {
            name.clone()
        }
    }

    fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.provides.iter().any(|it| it == name)
    }

    /// A wished version may leave out the epoch, and the release.
    pub(crate) fn meets(&self, wish: &Wish) -> bool {
        let Some(wished) = &wish.version else { return self.answers_to(&wish.name) };
        let spellings = [&*self.version, self.version.split_once(':').map_or("", |it| it.1)];
        self.name == wish.name
            && spellings
                .iter()
                .any(|it| it == wished || it.rsplit_once('-').is_some_and(|it| it.0 == wished))
    }
}

/// Strips the brackets of an expression, but not those that belong to a name such as
/// `perl(strict)`.
fn unbracketed(word: &str) -> &str {
    let word = word.trim_start_matches('(');
    let extra = word.matches(')').count().saturating_sub(word.matches('(').count());
    word.strip_suffix(&")".repeat(extra)).unwrap_or(word)
}

impl Database {
    pub(crate) fn parse(lines: &str) -> Self {
        let mut all = Self::default();
        for package in lines.lines().filter_map(Package::parse) {
            // An upgrade that was cut short leaves rpm with both versions.
            let state = all.0.get(&package.id()).map_or(package.state, |_| State::Broken);
            all.add(&Package { state, ..package });
        }
        all
    }

    pub(crate) fn add(&mut self, package: &Package) {
        self.0.insert(package.id(), package.clone());
    }

    /// The package, if it is installed or partly installed.
    pub(crate) fn get(&self, id: &str) -> Option<&Package> {
        self.0.get(id).filter(|it| it.state != State::Removed)
    }

    pub(crate) fn has(&self, id: &str, version: &str) -> bool {
        self.0.get(id).is_some_and(|it| it.state == State::Installed && it.version == version)
    }

    pub(crate) fn meets(&self, wish: &Wish) -> bool {
        self.0.values().any(|it| it.state == State::Installed && it.meets(wish))
    }

    pub(crate) fn before(&self, id: &str) -> Before {
        match self.0.get(id) {
            None => Before::Nothing,
            Some(package) if package.state == State::Removed => Before::Configuration,
            Some(package) => Before::Version(package.version.clone()),
        }
    }

    /// The ids of the packages that answer to `names`, and of all that those need.
    pub(crate) fn closure<'a>(&'a self, mut names: Vec<&'a str>) -> BTreeSet<&'a str> {
        let mut ids = BTreeSet::new();
        while let Some(name) = names.pop() {
            for (id, package) in self.0.iter().filter(|it| it.1.answers_to(name)) {
                if ids.insert(&**id) {
                    names.extend(package.needs.iter().flatten().map(String::as_str));
                }
            }
        }
        ids
    }

    /// The candidates that can be removed without breaking a package that stays.
    pub(crate) fn removable<'a>(
        &self,
        candidates: impl IntoIterator<Item = &'a str>,
    ) -> BTreeSet<&'a str> {
        let mut going =
            BTreeMap::from_iter(candidates.into_iter().filter_map(|id| Some((id, self.get(id)?))));
        while !going.is_empty() {
            let stays = |(id, it): &(&String, &Package)| {
                it.state != State::Removed && !going.contains_key(&***id)
            };
            let staying = Vec::from_iter(self.0.iter().filter(stays).map(|it| it.1));
            let met = BTreeSet::from_iter(
                staying.iter().flat_map(|it| it.provides.iter().chain([&it.name])),
            );
            let needs = staying.iter().flat_map(|it| &it.needs);
            let unmet = BTreeSet::from_iter(
                needs.filter(|it| !it.iter().any(|it| met.contains(it))).flatten(),
            );
            let count = going.len();
            going.retain(|_, package| {
                !package.provides.iter().chain([&package.name]).any(|it| unmet.contains(it))
            });
            if going.len() == count {
                break;
            }
        }
        going.into_keys().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_another_package_needs_stays_and_so_does_what_that_needs() {
        let line =
            |name, provides, needs| format!("{name}\tall\t1\tinstalled\t{provides}\t{needs}\n");
        let ours = line("app", "", "lib (>= 2), tool")
            + &line("lib", "perl(X),/usr/bin/l,", "base")
            + &line("base", "", "")
            + &line("tool", "", "");
        for (needs, removable) in [
            ("", "app base lib tool"),
            ("lib:any (>= 1)", "app tool"),
            ("tool | theirs", "app base lib tool"),
            ("tool | absent", "app base lib"),
            ("/usr/bin/l,", "app tool"),
            ("((absent or perl(X)) if theirs)", "app tool"),
        ] {
            let all = Database::parse(&(line("theirs", "", needs) + &ours));
            let found = Vec::from_iter(all.removable(["app", "lib", "base", "tool"])).join(" ");
            assert_eq!(found, removable, "{needs}");
        }
    }

    #[test]
    fn a_version_may_lack_its_epoch_and_its_release() {
        let package = Package::parse("curl\tamd64\t1:8.14.1-2\tinstalled\t\t").unwrap();
        let meets = |version: &str| {
            package.meets(&Wish { name: "curl".into(), version: Some(version.into()) })
        };
        assert!(meets("1:8.14.1-2") && meets("8.14.1-2") && meets("8.14.1"));
        assert!(!meets("8.14") && !meets("8.14.1-1") && !meets("2:8.14.1-2"));
    }

    #[test]
    fn kernels_stand_side_by_side_and_a_cut_upgrade_is_broken() {
        let line = |name, version, provides| {
            format!("{name}\tx86_64\t{version}\tinstalled\t{provides}\t\n")
        };
        let kernels = line("kernel", 1, "installonlypkg(kernel)")
            + &line("kernel", 2, "installonlypkg(kernel)");
        let all = Database::parse(&(kernels + &line("a", 1, "") + &line("a", 2, "")));
        assert!(all.has("kernel-1", "1") && all.has("kernel-2", "2") && !all.has("a", "2"));
    }
}
