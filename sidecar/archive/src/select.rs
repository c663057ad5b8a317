//! Pure: which of an archive's members go where.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    limits::Tally,
    listing::{Data, Listing, Member},
};
use crate::{Error, Item, path};

const SAMPLE: usize = 12;

/// One of a release's files, which comes from this archive.
#[derive(Debug)]
pub struct Wish<'a> {
    pub destination: &'a str,
    /// As a path: `""` for the whole archive.
    pub member: String,
    pub mode: Option<u32>,
}

#[derive(Debug)]
pub struct Selection<'a> {
    pub strip: u32,
    pub wishes: Vec<Wish<'a>>,
}

impl Selection<'_> {
    /// Whether a member is likely to be wanted, and so is saved while the archive is first read.
    /// Only links can make this guess wrong.
    pub fn expects(&self, path: &str, member: &Member) -> bool {
        let name = self.stripped(path, member.dotted);
        name.is_some_and(|name| {
            self.wishes.iter().any(|w| path::beneath(name, &w.member).is_some())
        })
    }

    /// Of two wishes for one path the later counts, and so a nested one overrides its folder's.
    /// `tally` has what the release has placed so far, since copies can cost far more than the archive.
    pub fn place(
        &self,
        listing: &Listing,
        tally: &mut Tally,
    ) -> Result<BTreeMap<String, Item<Data>>, Error> {
        let mut placed = BTreeMap::new();
        let mut links = Vec::new();
        for wish in &self.wishes {
            for top in self.tops(listing, wish)? {
                for (path, member) in path::subtree(&listing.members, &top) {
                    let rest = &path[top.len()..];
                    let destination = format!("{}{rest}", wish.destination);
                    let mut link = "";
                    if let Item::Link { target } = &member.item {
                        links.push((&path[1..], target, destination.clone(), wish.destination));
                        link = target;
                    }
                    tally.count(&destination, link, |folder| placed.contains_key(folder))?;
                    placed.insert(destination, wish.adapt(rest, &member.item)?);
                }
            }
        }
        // Links are checked at their destination, since a renamed member can make one point
        // outside.
        for (name, target, link, home) in links {
            let end = end_of(&link, &placed);
            let is_installed = !end.is_empty() && path::subtree(&placed, &end).next().is_some();
            if !is_installed && path::beneath(&end, home).is_none() {
                return Err(Error::new(format!(
                    "the link {name:?} to {target:?} points outside what is installed; \
                     install its target too, or the folder that holds both"
                )));
            }
        }
        Ok(placed)
    }

    /// The files or folders that a wish names: several, where stripping merges folders.
    /// A wish for a link is a wish for what it leads to, once however many links do.
    fn tops(&self, listing: &Listing, wish: &Wish) -> Result<BTreeSet<String>, Error> {
        // tar counts a leading `./` as a component. People often do not, so that is tried next.
        for counts_dot in [true, false] {
            let mut tops = BTreeSet::new();
            for (path, member) in &listing.members {
                let name = self.stripped(path, counts_dot && member.dotted);
                if let Some(rest) = name.and_then(|name| path::beneath(name, &wish.member)) {
                    tops.insert(&path[..path.len() - rest.len()]);
                }
            }
            let mut tops: BTreeSet<_> = tops.into_iter().map(|top| listing.follow(top)).collect();
            tops.retain(|top| path::subtree(&listing.members, top).next().is_some());
            if !tops.is_empty() {
                return Ok(tops);
            }
        }
        Err(self.missing(listing, wish))
    }

    /// `None` if stripping leaves nothing.
    fn stripped<'p>(&self, path: &'p str, dotted: bool) -> Option<&'p str> {
        let skipped = (self.strip as usize).saturating_sub(dotted.into());
        path.match_indices('/').nth(skipped).map(|(start, _)| &path[start..])
    }

    fn missing(&self, listing: &Listing, wish: &Wish) -> Error {
        let files = || listing.members.iter().filter(|(_, member)| member.item != Item::Folder);
        let mut names: Vec<_> =
            files().filter_map(|(path, m)| self.stripped(path, m.dotted)).collect();
        let lack = match wish.member.strip_prefix('/') {
            Some(member) => format!("it has no member {member:?}"),
            None => "it has nothing to install".into(),
        };
        let view = match self.strip {
            0 => "it has".into(),
            strip if names.is_empty() => {
                names.extend(files().map(|(path, _)| &**path));
                format!("stripComponents: {strip} leaves nothing of")
            }
            strip => format!("after stripComponents: {strip} it has"),
        };
        // A namesake in another folder is probably what was meant.
        names.sort_by_key(|name| path::split(name).1 != path::split(&wish.member).1);
        let sample: Vec<_> = names.iter().take(SAMPLE).map(|name| &name[1..]).collect();
        let rest = match names.len() {
            0 => "no files".into(),
            1..=SAMPLE => String::new(),
            all => format!(" and {} more", all - SAMPLE),
        };
        Error::new(format!("{lack}; {view} {}{rest}", sample.join(", ")))
    }
}

impl Wish<'_> {
    fn adapt(&self, name: &str, item: &Item<Data>) -> Result<Item<Data>, Error> {
        if name.contains(char::REPLACEMENT_CHARACTER) {
            return Err(Error::new(format!("the name {:?} is not UTF-8", &name[1..])));
        }
        Ok(match *item {
            Item::File { content, mode } => Item::File { content, mode: self.mode.unwrap_or(mode) },
            _ => item.clone(),
        })
    }
}

/// Where `path` leads through the placed links. `""` if that is the root, above it, or a loop.
fn end_of(path: &str, placed: &BTreeMap<String, Item<Data>>) -> String {
    let end = path::resolve(path, |path| match placed.get(path) {
        Some(Item::Link { target }) => Ok(Some(target.clone())),
        _ => Ok(None),
    });
    end.ok().filter(|end| !end.escaped).unwrap_or_default().path
}

#[cfg(test)]
mod tests {
    use super::{
        super::{limits, listing::tests::listing},
        *,
    };

    /// Each placed path, with the number of the entry that fills it or the target that it links to.
    fn place(entries: &[&str], strip: u32, wishes: &[(&str, &str)]) -> Result<String, Error> {
        let wishes = wishes.iter().map(|&(member, destination)| Wish {
            destination,
            member: member.into(),
            mode: None,
        });
        let placed = Selection { strip, wishes: wishes.collect() }
            .place(&listing(entries)?, &mut Tally::default())?;
        let shown = placed.iter().map(|(path, item)| match item {
            Item::File { content, .. } => format!("{path}:{}", content.index),
            Item::Link { target } => format!("{path}->{target}"),
            Item::Folder => format!("{path}/"),
        });
        Ok(shown.collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn a_member_is_a_file_a_folder_or_everything() {
        let entries = ["p/bin/a", "p/bin-old/a", "p/bin/empty/", "README"];
        for (member, placed) in [
            ("/bin/a", "/x:0"),
            ("/bin", "/x/a:0 /x/empty/"),
            ("", "/x/bin-old/a:1 /x/bin/a:0 /x/bin/empty/"),
        ] {
            assert_eq!(place(&entries, 1, &[(member, "/x")]).unwrap(), placed);
        }
    }

    #[test]
    fn a_leading_dot_may_or_may_not_be_counted() {
        for (strip, member) in [(0, "/p/a"), (1, "/p/a"), (1, "/a"), (2, "/a")] {
            assert_eq!(place(&["./p/a"], strip, &[(member, "/x")]).unwrap(), "/x:0");
        }
    }

    #[test]
    fn a_named_link_gives_its_file_and_one_in_a_folder_stays_a_link() {
        let entries = ["d/v1", "d/soft -> v1", "hard = d/v1"];
        let placed = place(&entries, 0, &[("/d/soft", "/a"), ("/hard", "/b"), ("/d", "/c")]);
        assert_eq!(placed.unwrap(), "/a:0 /b:0 /c/soft->v1 /c/v1:0");
    }

    #[test]
    fn entries_count_towards_the_limit_each_time_that_they_are_taken() {
        let names: Vec<_> = (0..100).map(|number| number.to_string()).collect();
        let entries: Vec<_> = names.iter().map(String::as_str).collect();
        let failure = place(&entries, 0, &[("", "/x"); 2001]).unwrap_err();
        assert!(failure.message.contains("limit of 200000 entries"), "{failure}");
    }

    #[test]
    fn a_folder_that_many_links_lead_to_is_gone_through_once() {
        let listing = listing(&["a/x -> ../d", "b/x -> ../d", "d/file"]).unwrap();
        let wish = Wish { destination: "/x", member: "/x".into(), mode: None };
        let tops = Selection { strip: 1, wishes: Vec::new() }.tops(&listing, &wish);
        assert_eq!(Vec::from_iter(tops.unwrap()), ["/d"]);
    }

    #[test]
    fn a_link_may_leave_its_member_only_for_something_that_is_installed() {
        let entries = ["bin/a -> ../lib/a", "lib/a"];
        let both = place(&entries, 0, &[("/bin", "/usr/bin"), ("/lib", "/usr/lib")]);
        assert_eq!(both.unwrap(), "/usr/bin/a->../lib/a /usr/lib/a:1");
        let alone = place(&entries, 0, &[("/bin", "/usr/bin")]).unwrap_err();
        assert!(alone.message.contains("points outside what is installed"));
        let renamed = place(&["p/a", "p/b -> ../p/a"], 1, &[("", "/opt/x")]).unwrap_err();
        assert!(renamed.message.contains("points outside what is installed"));
    }

    #[test]
    fn mangled_entries_are_refused_or_stay_beneath_their_destination() {
        let samples =
            ["p/\n./p/bin/a\np/bin/b -> a\np/c = p/bin/a\np/l -> bin/../c\nq/d -> ../p/l"];
        refit_mangle::text(&samples, |entries| {
            let Ok(listing) = listing(&entries.split('\n').collect::<Vec<_>>()) else { return };
            for (strip, member) in [(0, ""), (1, ""), (1, "/bin"), (0, "/q/d")] {
                let wishes = vec![Wish { destination: "/x", member: member.into(), mode: None }];
                let placed = Selection { strip, wishes }
                    .place(&listing, &mut Tally::default())
                    .unwrap_or_default();
                for path in placed.keys() {
                    let end = end_of(path, &placed);
                    assert!(path::beneath(&end, "/x").is_some(), "{path} leads to {end}");
                }
            }
        });
    }

    #[test]
    fn copies_of_a_folder_count_towards_the_limit_on_entries() {
        let names: Vec<_> = (0..100).map(|it| format!("{it}/")).collect();
        let copies: Vec<_> = (0..=limits::ENTRIES / 100).map(|it| format!("/{it}")).collect();
        let entries: Vec<_> = names.iter().map(String::as_str).collect();
        let wishes: Vec<_> = copies.iter().map(|copy| ("", copy.as_str())).collect();
        let failure = place(&entries, 0, &wishes).err().unwrap();
        assert!(failure.message.contains("more than the limit of 200000 entries"), "{failure}");
    }

    #[test]
    fn a_missing_member_says_what_there_is() {
        for (strip, message) in [
            (0, "it has no member \"tool\"; it has p/bin/tool, p/README"),
            (1, "it has no member \"tool\"; after stripComponents: 1 it has bin/tool, README"),
            (
                3,
                "it has no member \"tool\"; stripComponents: 3 leaves nothing of p/bin/tool, p/README",
            ),
        ] {
            let failure =
                place(&["p/README", "p/bin/tool"], strip, &[("/tool", "/x")]).unwrap_err();
            assert_eq!(&*failure.message, message);
        }
    }
}
