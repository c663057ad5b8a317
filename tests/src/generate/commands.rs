//! The reference for `kubectl refit`, from its own help.

use anyhow::Result;

use crate::paths::product;
use crate::process::Cmd;

pub(super) fn section() -> Result<String> {
    let program = Cmd::new(product("kubectl-refit")?);
    let overview = program.clone().arg("--help").run()?;
    let mut section = format!("\n## Commands\n\n```text\n{overview}```\n");
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1);
    for name in listed.map_while(|line| line.split_whitespace().next()).filter(|it| *it != "help") {
        let help = program.clone().args([name, "--help"]).run()?;
        section += &format!("\n### {name}\n\n```text\n{}\n```\n", without_common(&help, &overview));
    }
    Ok(section)
}

/// Leaves out the flags that every command has, and any heading with nothing else under it.
fn without_common(help: &str, overview: &str) -> String {
    let is_common = |line: &str| {
        let flag = line.trim_start().split("  ").next().unwrap_or_default();
        flag.starts_with('-') && overview.contains(&format!(" {flag}  "))
    };
    let own = |part: &str| part.lines().filter(|it| !is_common(it)).collect::<Vec<_>>().join("\n");
    help.split("\n\n").map(own).filter(|part| !part.ends_with(':')).collect::<Vec<_>>().join("\n\n")
}
