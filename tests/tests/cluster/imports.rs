//! Imports run one way, from file to file and from each stage of the planner to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::Result;
use refit_testbed::paths::repo;
use syn::{Item, UseTree};

/// A module or an item, by its path from the crate's root.
type Name = Vec<String>;
/// What each module declares as its child, or imports from its own crate.
type Imports = BTreeMap<Name, Vec<Name>>;

const STAGES: [&str; 4] = ["intake", "advance", "schedule", "report"];

fn read(folder: &Path, file: &Path, module: Name, all: &mut Imports) -> Result<()> {
    let mut names = Vec::new();
    for item in syn::parse_file(&fs::read_to_string(file)?)?.items {
        match item {
            Item::Use(it) => flatten(&it.tree, None, &module, &mut names),
            Item::Mod(it) if it.content.is_none() => {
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
    all.insert(module, names);
    Ok(())
}

fn flatten(tree: &UseTree, prefix: Option<&[String]>, module: &[String], names: &mut Vec<Name>) {
    let join = |word: String| match (&*word, prefix) {
        ("crate", _) => Some(Vec::new()),
        ("self", _) => Some(prefix.unwrap_or(module).to_vec()),
        ("super", _) => Some(prefix.unwrap_or(module).split_last()?.1.to_vec()),
        _ => Some([prefix?, &[word]].concat()),
    };
    match tree {
        UseTree::Path(it) => {
            let path = join(it.ident.to_string());
            path.inspect(|path| flatten(&it.tree, Some(path), module, names));
        }
        UseTree::Group(it) => it.items.iter().for_each(|it| flatten(it, prefix, module, names)),
        UseTree::Name(it) => names.extend(join(it.ident.to_string())),
        UseTree::Rename(it) => names.extend(join(it.ident.to_string())),
        UseTree::Glob(_) => names.extend(prefix.map(Vec::from)),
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

#[test]
fn the_planner_has_no_import_circle_and_no_stage_imports_a_later_one() -> Result<()> {
    let (folder, mut all) = (repo().join("operator/planner/src"), Imports::new());
    read(&folder, &folder.join("lib.rs"), Vec::new(), &mut all)?;
    let stage = |module: &[String]| {
        STAGES.iter().position(|it| module.len() > 1 && module[..2] == ["release", it])
    };
    assert_eq!(BTreeSet::from_iter(all.keys().filter_map(|it| stage(it))).len(), STAGES.len());
    for module in all.keys() {
        let needed = needs(&all, module);
        assert!(!needed.contains(&module[..]), "{module:?} is in a circle");
        let later = needed.iter().find(|it| stage(module).is_some() && stage(it) > stage(module));
        assert_eq!(later, None, "{module:?} imports a later stage");
    }
    Ok(())
}
