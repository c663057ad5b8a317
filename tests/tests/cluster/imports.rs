//! Imports run one way, from file to file and from each stage of the planner to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use refit_testbed::paths::repo;
use syn::{Item, UseTree};

/// A module or an item, by its path from the crate's root.
type Name = Vec<String>;
/// What each module declares as its child, or imports from its own crate.
type Imports = BTreeMap<Name, Vec<Name>>;

const STAGES: [&str; 4] = ["intake", "advance", "schedule", "report"];

fn read(folder: &Path, file: &Path, module: Name, all: &mut Imports) -> Result<()> {
    let (mut names, mut relative) = (Vec::new(), Vec::new());
    for item in syn::parse_file(&fs::read_to_string(file)?)?.items {
        match item {
            Item::Use(it) if is_anchored(&it.tree) => flatten(&it.tree, &module, &mut names),
            Item::Use(it) => flatten(&it.tree, &module, &mut relative),
            Item::Mod(it) if it.content.is_none() && it.ident != "tests" => {
                let (name, folder) = (it.ident.to_string(), folder.join(it.ident.to_string()));
                let file = if folder.is_dir() {
                    folder.join("mod.rs")
                } else {
                    folder.with_extension("rs")
                };
                let child = [&module[..], &[name]].concat();
                read(&folder, &file, child.clone(), all)?;
                names.push(child);
            }
            _ => {}
        }
    }
    // The rest are of other crates.
    let is_ours =
        |name: &Name| (module.len() + 1..=name.len()).any(|end| all.contains_key(&name[..end]));
    names.extend(relative.into_iter().filter(is_ours));
    all.insert(module, names);
    Ok(())
}

fn is_anchored(tree: &UseTree) -> bool {
    matches!(tree, UseTree::Path(it) if ["crate", "self", "super"].iter().any(|word| it.ident == word))
}

fn flatten(tree: &UseTree, prefix: &[String], names: &mut Vec<Name>) {
    let join = |word: String| match &*word {
        "crate" => Vec::new(),
        "self" => prefix.to_vec(),
        "super" => prefix[..prefix.len() - 1].to_vec(),
        _ => [prefix, &[word]].concat(),
    };
    match tree {
        UseTree::Path(it) => flatten(&it.tree, &join(it.ident.to_string()), names),
        UseTree::Group(it) => it.items.iter().for_each(|it| flatten(it, prefix, names)),
        UseTree::Name(it) => names.push(join(it.ident.to_string())),
        UseTree::Rename(it) => names.push(join(it.ident.to_string())),
        UseTree::Glob(_) => names.push(prefix.to_vec()),
    }
}

/// The module that defines `name`, however many pass it on.
fn definer<'a>(all: &'a Imports, name: &'a [String]) -> &'a [String] {
    let Some((item, module)) = name.split_last().filter(|_| !all.contains_key(name)) else {
        return name;
    };
    let source = all.get(module).and_then(|it| it.iter().find(|it| it.last() == Some(item)));
    definer(all, source.map_or(module, Vec::as_slice))
}

/// Every module that `from` needs, directly or not.
fn needs<'a>(all: &'a Imports, from: &Name) -> BTreeSet<&'a [String]> {
    let (mut seen, mut names) = (BTreeSet::new(), Vec::from_iter(&all[from]));
    while let Some(module) = names.pop().map(|name| definer(all, name)) {
        if seen.insert(module) {
            names.extend(&all[module]);
        }
    }
    seen
}

/// The imports of a crate, if they make no circle.
fn one_way(folder: &str) -> Result<Imports> {
    let (folder, mut all) = (repo().join(folder), Imports::new());
    read(&folder, &folder.join("lib.rs"), Vec::new(), &mut all)?;
    let circle = Vec::from_iter(all.keys().filter(|it| needs(&all, it).contains(&it[..])));
    ensure!(circle.is_empty(), "these are in a circle: {circle:?}");
    Ok(all)
}

#[test]
fn the_host_has_no_import_circle() -> Result<()> {
    one_way("sidecar/host/src").map(drop)
}

#[test]
fn the_planner_has_no_import_circle_and_no_stage_imports_a_later_one() -> Result<()> {
    let all = one_way("operator/planner/src")?;
    let stage = |module: &[String]| {
        STAGES.iter().position(|it| module.len() > 1 && module[..2] == ["release", it])
    };
    assert_eq!(BTreeSet::from_iter(all.keys().filter_map(|it| stage(it))).len(), STAGES.len());
    for module in all.keys() {
        let needed = needs(&all, module);
        let later = needed.iter().find(|it| stage(module).is_some() && stage(it) > stage(module));
        assert_eq!(later, None, "{module:?} imports a later stage");
    }
    Ok(())
}
