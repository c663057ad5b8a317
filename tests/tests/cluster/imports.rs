//! Imports run one way, from file to file and from each stage of the planner to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use refit_testbed::paths::repo;
use syn::{Item, UseTree};

use crate::docs::between;

/// A module or an item, by its path from the crate's root.
type Name = Vec<String>;
type Imports = BTreeMap<Name, Module>;

struct Module {
    /// What it declares as its child, or imports from its own crate.
    imports: Vec<Name>,
    /// The names of its own items.
    items: BTreeSet<String>,
}

const STAGES: [&str; 4] = ["intake", "advance", "schedule", "report"];

fn read(folder: &Path, file: &Path, module: Name, all: &mut Imports) -> Result<()> {
    let (mut names, mut relative, mut items) = (Vec::new(), Vec::new(), BTreeSet::new());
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
            item => items.extend(defined_by(&item)),
        }
    }
    // The rest are of other crates.
    let is_ours =
        |name: &Name| (module.len() + 1..=name.len()).any(|end| all.contains_key(&name[..end]));
    names.extend(relative.into_iter().filter(is_ours));
    all.insert(module, Module { imports: names, items });
    Ok(())
}

fn defined_by(item: &Item) -> Vec<String> {
    let name = match item {
        Item::Const(it) => &it.ident,
        Item::Enum(it) => &it.ident,
        Item::Fn(it) => &it.sig.ident,
        Item::Struct(it) => &it.ident,
        Item::Trait(it) => &it.ident,
        Item::Type(it) => &it.ident,
        _ => return Vec::new(),
    };
    // A custom resource is derived from its spec.
    let name = name.to_string();
    name.strip_suffix("Spec").map(String::from).into_iter().chain([name.clone()]).collect()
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
    let mut imports = all.get(module).into_iter().flat_map(|it| &it.imports);
    if let Some(source) = imports.find(|it| it.last() == Some(item)) {
        return definer(all, source);
    }
    // It is the module's own, or comes from beneath it through a glob.
    let within = || all.iter().filter(|(name, _)| name.starts_with(module));
    let defined = within().find(|(_, it)| it.items.contains(item)).map(|(name, _)| &name[..]);
    // What a macro defines shows only where its parent passes it on.
    let passed_on = within()
        .flat_map(|(name, it)| it.imports.iter().filter(|import| import.starts_with(name)))
        .find(|import| import.len() > name.len() && import.last() == Some(item));
    definer(all, defined.or(passed_on.map(Vec::as_slice)).unwrap_or(module))
}

/// Every module that `from` needs, directly or not.
fn needs<'a>(all: &'a Imports, from: &Name) -> BTreeSet<&'a [String]> {
    let (mut seen, mut names) = (BTreeSet::new(), Vec::from_iter(&all[from].imports));
    while let Some(module) = names.pop().map(|name| definer(all, name)) {
        if seen.insert(module) {
            names.extend(&all[module].imports);
        }
    }
    seen
}

/// The imports of a crate, if they make no circle.
fn one_way(folder: &str) -> Result<Imports> {
    let (source, mut all) = (repo().join(folder).join("src"), Imports::new());
    let root = if source.join("lib.rs").exists() { "lib.rs" } else { "main.rs" };
    read(&source, &source.join(root), Vec::new(), &mut all)?;
    let circle = Vec::from_iter(all.keys().filter(|it| needs(&all, it).contains(&it[..])));
    ensure!(circle.is_empty(), "in {folder}, these are in a circle: {circle:?}");
    Ok(all)
}

#[test]
fn no_crate_has_an_import_circle() -> Result<()> {
    let workspace = fs::read_to_string(repo().join("Cargo.toml"))?;
    let members = between(&workspace, "members = [", "]").flat_map(|it| between(it, " \"", "\""));
    let crates = Vec::from_iter(members);
    assert!(crates.contains(&"crds"), "{crates:?}");
    crates.into_iter().try_for_each(|folder| one_way(folder).map(drop))
}

#[test]
fn no_stage_of_the_planner_imports_a_later_one() -> Result<()> {
    let all = one_way("operator/planner")?;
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
