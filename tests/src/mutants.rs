//! `make mutants`: proof that the simulator can fail. Each mutant is the planner with one safe rule
//! replaced by a plausible unsafe one, and some seed must break the guarantee that the rule keeps.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::paths::{product, repo, scratch};
use crate::process::Cmd;

const FOLDER: &str = "operator/planner/src/release";
const BATCH: u64 = 250;
const MOST_SEEDS: u64 = 20_000;

struct Mutant {
    rule: &'static str,
    guarantee: &'static str,
    /// Each file, a text that it has once, and what takes its place.
    edits: &'static [(&'static str, &'static str, &'static str)],
}

const MUTANTS: [Mutant; 5] = [
    Mutant {
        rule: "Harmed nodes that fill the budget leave the breaker waiting for samples",
        guarantee: "G10",
        edits: &[
            ("advance/breaker.rs", "(harmed >= budget)", "(false && harmed >= budget)"),
            ("advance/assign.rs", "|| is_harmed\n", "|| false && is_harmed\n"),
            (
                "advance/steps.rs",
                "it.is_unhealthy && it.is_answering()",
                "it.reports(Health::Unhealthy)",
            ),
        ],
    },
    Mutant {
        rule: "A revision becomes stable unless a node speaks against it",
        guarantee: "G9",
        edits: &[
            ("advance/promotion.rs", "it.is_well() && it.taken.is_none()", "!it.is_unhealthy"),
            ("advance/promotion.rs", "output).is_none()", "output).is_none_or(|_| true)"),
        ],
    },
    Mutant {
        rule: "A spec that returns to the stable revision promotes the one that it leaves",
        guarantee: "G9",
        edits: &[(
            "intake.rs",
            "Some(Verdict::Passed | Verdict::Stable))",
            "Some(Verdict::Passed))",
        )],
    },
    Mutant {
        rule: "A new spec ends the rollback",
        guarantee: "G10",
        edits: &[(
            "advance/assign.rs",
            "if revision.is_none() ||",
            "if !state.is_current(revision) ||",
        )],
    },
    Mutant {
        rule: "Another release's reboot counts as silence",
        guarantee: "G10",
        edits: &[("advance/silence.rs", "= !is_disturbed(cx, node)", "= true")],
    },
];

pub fn run() -> Result<()> {
    let copy = scratch("mutants")?;
    copy_sources(copy.path())?;
    for mutant in &MUTANTS {
        mutant.apply(copy.path())?;
        let found = mutant.catch(copy.path()).context(mutant.rule)?;
        println!("{}:\n  {found}", mutant.rule);
        for (file, ..) in mutant.edits {
            fs::write(
                copy.path().join(FOLDER).join(file),
                fs::read(repo().join(FOLDER).join(file))?,
            )?;
        }
    }
    println!("The simulator caught all {} mutants.", MUTANTS.len());
    Ok(())
}

/// The copy has another version, so that the shared target folder keeps its artifacts apart.
fn copy_sources(to: &Path) -> Result<()> {
    let git = Cmd::new("git").arg("-C").arg(repo());
    let files = git.args(["ls-files", "--cached", "--others", "--exclude-standard"]).run()?;
    for file in files.lines().filter(|it| repo().join(it).is_file()) {
        fs::create_dir_all(to.join(file).parent().unwrap_or(to))?;
        fs::copy(repo().join(file), to.join(file))?;
    }
    let version = format!("\nversion = \"{}", env!("CARGO_PKG_VERSION"));
    replace(&to.join("Cargo.toml"), &version, &format!("{version}-mutant"))
}

fn replace(file: &Path, old: &str, new: &str) -> Result<()> {
    let text = fs::read_to_string(file)?;
    ensure!(text.matches(old).count() == 1, "{} does not have {old:?} once", file.display());
    Ok(fs::write(file, text.replace(old, new))?)
}

impl Mutant {
    fn apply(&self, root: &Path) -> Result<()> {
        let mut edits = self.edits.iter();
        edits.try_for_each(|(file, old, new)| replace(&root.join(FOLDER).join(file), old, new))
    }

    /// The simulator's line about the first seed that breaks the guarantee.
    fn catch(&self, root: &Path) -> Result<String> {
        let ours = product("refit-dev")?;
        let target = ours.ancestors().nth(3).context("the program is in no target folder")?;
        let cargo =
            Cmd::new("cargo").args(["run", "--quiet", "--offline", "--bin=refit-simulator"]);
        let cargo = cargo.flag("manifest-path", root.join("Cargo.toml")).flag("target-dir", target);
        let wanted = format!(": {} is broken", self.guarantee);
        for from in (0..MOST_SEEDS).step_by(BATCH as usize) {
            let seeds = [format!("--from={from}"), format!("--seeds={BATCH}")];
            let output = cargo.std().arg("--").args(seeds).output()?;
            let report = String::from_utf8(output.stdout)?;
            ensure!(!report.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
            if let Some(line) = report.lines().find(|line| line.contains(&wanted)) {
                return Ok(line.into());
            }
        }
        anyhow::bail!("{MOST_SEEDS} seeds did not break {}", self.guarantee)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_mutant_still_fits_the_planner() -> Result<()> {
        for (file, old, _) in MUTANTS.iter().flat_map(|mutant| mutant.edits) {
            let text = fs::read_to_string(repo().join(FOLDER).join(file))?;
            assert_eq!(text.matches(old).count(), 1, "{file}: {old}");
        }
        Ok(())
    }
}
