//! Pure: which packages to install, upgrade, put back and remove.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Failure,
    package::{Before, Database, State, Wish},
    resource::{Claim, Claims},
    state::Archive,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Packages {
    /// Those that Refit has installed or upgraded, by their ids.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    packages: BTreeMap<String, Held>,
    /// The names that the plugin asks for, whoever installed them, and whether it fixes the version.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    package_names: BTreeMap<String, bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Held {
    version: String,
    before: Before,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Change {
    pub(super) id: String,
    /// `None` is not installed.
    pub(super) from: Option<String>,
    pub(super) to: Option<String>,
    /// `to` is as it was before the plugin, which another package may since have ruled out.
    pub(super) gives_back: bool,
    /// The host had no configuration for it, and so need keep none once it is removed.
    pub(super) is_new: bool,
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub(super) held: Packages,
    pub(super) changes: Vec<Change>,
    pub(super) notes: Vec<String>,
    /// A name that is asked for, and that the changes do not bring.
    pub(super) unmet: Option<String>,
}

pub(super) struct Situation<'a> {
    pub(super) held: &'a Packages,
    pub(super) others: &'a Claims,
    pub(super) installed: Database,
    /// Each with whether it allows an irreversible upgrade.
    pub(super) wishes: Vec<(Wish, bool)>,
    /// The revision's archives, and those together with the installed revision's.
    pub(super) new: &'a [Archive],
    pub(super) archives: Vec<&'a Archive>,
    pub(super) is_repair: bool,
    /// The revision has not been on this host before, so this is not a rollback.
    pub(super) is_first_try: bool,
}

fn changed(id: &str) -> String {
    format!("package {id}, changed")
}

fn wished(name: &str) -> String {
    format!("package {name}")
}

fn version_of(name: &str) -> String {
    format!("the version of the package {name}")
}

impl Packages {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn name_claims(&self, claim: &mut impl FnMut(&str, Claim)) {
        self.packages.keys().for_each(|id| claim(&changed(id), Claim::Shared));
        for (name, fixes_version) in &self.package_names {
            claim(&wished(name), Claim::Shared);
            if *fixes_version {
                claim(&version_of(name), Claim::Whole);
            }
        }
    }
}

impl Situation<'_> {
    pub(super) fn plan(&self) -> Result<Plan, Failure> {
        let (mut plan, mut after) = (Plan::default(), self.installed.clone());
        // Only a package file lists the paths that an rpm provides, so prefer it to the database's
        // entry.
        let known = self
            .archives
            .iter()
            .filter(|it| self.installed.has(&it.package.id(), &it.package.version));
        known.for_each(|it| after.add(&it.package));
        for (Wish { name, version }, _) in &self.wishes {
            if version.is_some() {
                self.others.check(&version_of(name), &Claim::Whole, &version_of(name))?;
            }
            plan.held.package_names.insert(name.clone(), version.is_some());
        }
        for archive in self.new {
            self.take(archive, &mut plan, &mut after)?;
        }
        plan.unmet = self.wishes.iter().find(|it| !after.meets(&it.0)).map(|it| it.0.name.clone());
        self.give_back(&mut plan, &after);
        Ok(plan)
    }

    fn take(
        &self,
        archive: &Archive,
        plan: &mut Plan,
        after: &mut Database,
    ) -> Result<(), Failure> {
        let Archive { package, before: Some(seen), .. } = archive else { return Ok(()) };
        let (id, name) = (package.id(), &package.name);
        let (now, held) = (self.installed.get(&id), self.held.packages.get(&id));
        let wish = self.wishes.iter().find(|it| it.0.name == *name);
        // A version that others have put there stays, unless the release fixes another.
        let is_due = now.is_none_or(|now| {
            let is_expected = held.is_some_and(|it| it.version == now.version)
                || *seen == Before::Version(now.version.clone());
            let is_fixed = wish.is_some_and(|it| it.0.version.is_some() && !now.meets(&it.0));
            let is_other = now.version != package.version;
            now.state == State::Broken
                || is_fixed
                || (is_other
                    && !self.is_repair
                    && (is_expected || self.is_replaced(&id, &now.version)))
        });
        let is_shared = self.others.has(&changed(&id), &Claim::Shared);
        let before = match held {
            Some(held) => held.before.clone(),
            None if is_shared => seen.clone(),
            None if is_due => self.installed.before(&id),
            None => return Ok(()),
        };
        if is_due {
            self.others.check(&version_of(name), &Claim::Whole, &version_of(name))?;
            let from = now.map(|it| it.version.clone());
            let is_allowed = wish.map_or_else(|| self.wishes.iter().any(|it| it.1), |it| it.1);
            if let Some(old) =
                from.as_ref().filter(|it| self.is_first_try && !is_allowed && !self.has(&id, it))
            {
                return Err(Failure::unsupported(format!(
                    "{name} {old} can no longer be downloaded, so its upgrade could not be undone; set allowIrreversible on the package to accept that"
                )));
            }
            let (to, is_new) = (Some(package.version.clone()), before == Before::Nothing);
            plan.changes.push(Change { id: id.clone(), from, to, gives_back: false, is_new });
            after.add(package);
        }
        plan.held.packages.insert(id, Held { version: package.version.clone(), before });
        Ok(())
    }

    fn give_back(&self, plan: &mut Plan, after: &Database) {
        let mut added = BTreeMap::new();
        for (id, held) in &self.held.packages {
            let Some(now) = after.get(id).filter(|_| !plan.held.packages.contains_key(id)) else {
                continue;
            };
            let change = |to: Option<&String>| Change {
                id: id.clone(),
                from: Some(now.version.clone()),
                to: to.cloned(),
                gives_back: true,
                is_new: held.before == Before::Nothing,
            };
            match &held.before {
                _ if self.is_repair || self.wishes.iter().any(|it| now.meets(&it.0)) => {
                    plan.held.packages.insert(id.clone(), held.clone());
                }
                _ if [changed(id), wished(&now.name)]
                    .iter()
                    .any(|it| self.others.has(it, &Claim::Shared)) => {}
                Before::Nothing | Before::Configuration => drop(added.insert(&**id, change(None))),
                Before::Version(old) if now.version != held.version || now.version == *old => {}
                Before::Version(old) if self.has(id, old) => plan.changes.push(change(Some(old))),
                Before::Version(old) => plan
                    .notes
                    .push(format!("~ package {id}: its old version {old} could not be kept")),
            }
        }
        // Decide what is removable by the dependencies of the versions that will be installed
        // afterwards.
        let mut after = after.clone();
        for Change { id, to, .. } in &plan.changes {
            let archive =
                self.archives.iter().find(|it| to.as_ref().is_some_and(|to| it.is(id, to)));
            archive.inspect(|it| after.add(&it.package));
        }
        let removable = after.removable(added.keys().copied());
        for (id, change) in added {
            match removable.contains(id) {
                true => plan.changes.push(change),
                false => {
                    plan.notes.push(format!("~ package {id}: it stays, since another needs it"))
                }
            }
        }
    }

    /// Whether the revision was put together to replace this version.
    fn is_replaced(&self, id: &str, version: &str) -> bool {
        self.new.iter().any(|it| it.before.is_none() && it.is(id, version))
    }

    fn has(&self, id: &str, version: &str) -> bool {
        self.archives.iter().any(|it| it.is(id, version))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::package::Package;

    /// `NAME VERSION NEED`
    fn package(text: &str) -> Package {
        let [name, version, need] = [0, 1, 2].map(|i| text.split(' ').nth(i).unwrap_or_default());
        Package::parse(&format!("{name}\tall\t{version}\tinstalled\t\t{need}")).unwrap()
    }

    fn archive(text: &str, before: Option<Before>) -> Archive {
        Archive { package: package(text), blob: Default::default(), before, artifact: None }
    }

    fn situation<'a>(
        held: &'a Packages,
        others: &'a Claims,
        installed: &[&str],
        new: &'a [Archive],
    ) -> Situation<'a> {
        let installed =
            Database(installed.iter().map(|it| (package(it).id(), package(it))).collect());
        let wishes =
            new.first().map(|it| (Wish { name: it.package.name.clone(), version: None }, false));
        let (wishes, archives) = (wishes.into_iter().collect(), new.iter().collect());
        Situation {
            held,
            others,
            installed,
            wishes,
            new,
            archives,
            is_repair: false,
            is_first_try: true,
        }
    }

    fn changes(situation: &Situation) -> Vec<String> {
        let changes = situation.plan().unwrap().changes.into_iter();
        changes.map(|it| format!("{} {}", it.id, it.to.unwrap_or("goes".into()))).collect()
    }

    #[test]
    fn an_upgrade_needs_its_way_back_and_a_removal_takes_only_what_is_refits_and_unneeded() {
        let (nothing, nobody, old) =
            (Packages::default(), Claims::default(), Before::Version("1".into()));
        let new = [
            archive("app 1 lib", Some(Before::Nothing)),
            archive("lib 2", Some(old)),
            archive("lib 1", None),
        ];
        let mut irreversible = situation(&nothing, &nobody, &["lib 1"], &new[..2]);
        assert!(
            irreversible
                .plan()
                .unwrap_err()
                .message
                .starts_with("lib 1 can no longer be downloaded")
        );
        irreversible.wishes[0].1 = true;
        assert_eq!(changes(&irreversible), ["app 1", "lib 2"]);

        let held = situation(&nothing, &nobody, &["lib 1"], &new).plan().unwrap().held;
        let removal = |others, installed: &[&str]| {
            changes(&Situation {
                archives: new.iter().collect(),
                ..situation(&held, others, installed, &[])
            })
        };
        assert_eq!(removal(&nobody, &["app 1 lib", "lib 2"]), ["lib 1", "app goes"]);
        assert_eq!(removal(&nobody, &["app 1 lib", "lib 3", "theirs 1 app"]), [""; 0]);
        let mut sharer = Claims::default();
        held.name_claims(&mut |thing, claim| sharer.add(&"other".into(), thing, claim));
        assert_eq!(removal(&sharer, &["app 1 lib", "lib 2"]), [""; 0]);
        let shared = situation(&nothing, &sharer, &["app 1 lib", "lib 2"], &new).plan().unwrap();
        assert_eq!((shared.held, shared.changes), (held, vec![]));
    }

    #[test]
    fn a_repair_brings_back_what_is_gone_and_keeps_an_upgrade_unless_the_version_is_fixed() {
        let (nothing, nobody, new) =
            (Packages::default(), Claims::default(), [archive("app 1", Some(Before::Nothing))]);
        let held = situation(&nothing, &nobody, &[], &new).plan().unwrap().held;
        let repair = |installed: &[&str], version: Option<&str>| {
            let mut it = Situation {
                is_repair: true,
                is_first_try: false,
                ..situation(&held, &nobody, installed, &new)
            };
            it.wishes[0].0.version = version.map(Into::into);
            changes(&it)
        };
        assert_eq!([repair(&[], None), repair(&["app 2"], Some("1"))], [["app 1"]; 2]);
        assert_eq!(repair(&["app 2"], None), [""; 0]);
    }
}
