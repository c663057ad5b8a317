//! What to install from a container image: the program that it runs.

use std::io::BufReader;

use anyhow::{Result, bail, ensure};
use refit_api::{Arch, ImageName};
use refit_archive::Layers;
use refit_web::Manifest;
use serde::Deserialize;

use super::{
    options::Options,
    outline::{MEMBERS_SHOWN, Outline, Program, quoted},
};
use crate::{
    output,
    text::some_of,
    upstream::{Images, Upstream},
};

/// Wrappers that only start another program, which is the one to install.
const LAUNCHERS: [&str; 7] =
    ["env", "tini", "dumb-init", "catatonit", "go-runner", "gosu", "su-exec"];
/// Programs whose scripts need the rest of the image, so that there is nothing to install alone.
const INTERPRETERS: [&str; 10] =
    ["sh", "bash", "ash", "sleep", "python", "node", "java", "ruby", "perl", "php"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Config {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    env: Option<Vec<String>>,
    working_dir: String,
}

pub(super) async fn outline(upstream: &Upstream, options: &Options) -> Result<Outline> {
    let name: ImageName = options.source.parse().map_err(anyhow::Error::msg)?;
    let (images, tag) = (upstream.images(&name)?, name.tag.as_deref().unwrap_or("latest"));
    let reference = name.digest.as_ref().map_or(tag.into(), ToString::to_string);
    let (digest, manifest) = images.manifest(&reference).await?;
    let manifest = for_one_arch(&images, manifest).await?;

    let number = tag.strip_prefix('v').unwrap_or(tag);
    let is_numbered = number.starts_with(|c: char| c.is_ascii_digit());
    let version = if is_numbered { number } else { digest.short() };
    let mut outline = Outline::new(options, name.repository.rsplit('/').next(), Some(version))?;
    let tag = match is_numbered && outline.version == number {
        true => tag.replacen(number, "$(VERSION)", 1),
        false => tag.into(),
    };
    let image = format!("{}:{tag}@{digest}", name.repository.trim_start_matches("oci://"));
    outline.artifact.push(format!("image: {}", quoted(&image)));
    if images.has_login() {
        outline
            .artifact
            .push("# If it is private, the nodes need a login too: auth: {secret: NAME}".into());
    }

    let mut config = Config::default();
    if let Some(digest) = manifest.config().filter(|_| options.member.is_empty()) {
        let file = BufReader::new(images.blob(digest).await?);
        let whole: serde_json::Value = serde_json::from_reader(file)?;
        config = Config::deserialize(&whole["config"]).unwrap_or_default();
    }
    let (mut tree, mut layers) = (Layers::default(), Vec::new());
    let mut digests = manifest.layers().peekable();
    while let Some(digest) = digests.next() {
        let layer = images.blob(digest).await?;
        tree.add(&layer)?;
        layers.push(layer);
        let Some(members) = choose(&tree, digests.peek().is_none(), &options.member, &config)?
        else {
            continue;
        };
        for member in &members {
            // A dynamically linked program names its loader right after its ELF headers.
            let start =
                String::from_utf8_lossy(&tree.start_of(member, &layers, 4096)?).into_owned();
            if start.starts_with("\x7fELF")
                && ["/ld-musl", "/ld-linux"].iter().any(|it| start.contains(it))
            {
                output::note(&format!(
                    "{member} is linked dynamically, and runs only on a host that has its libraries; keep the check that is offered"
                ));
            }
        }
        outline.programs = members.iter().map(|it| Program::member(it)).collect();
        outline.arguments = config.command().into_iter().skip(1).collect();
        return Ok(outline);
    }
    let wanted = if options.member.is_empty() {
        config.command().into_iter().take(1).collect()
    } else {
        options.member.clone()
    };
    bail!("the image has no file {}; name one with --member", wanted.join(" or "))
}

/// Picks one architecture from an index. Any will do, since the files have the same paths in each.
async fn for_one_arch(images: &Images<'_>, manifest: Manifest) -> Result<Manifest> {
    let next = manifest.next_for(Arch::AMD64).or_else(|_| manifest.next_for(Arch::ARM64));
    match next.map_err(anyhow::Error::msg)? {
        Some(digest) => Ok(images.manifest(&digest.to_string()).await?.1),
        None => Ok(manifest),
    }
}

/// The paths of the programs to install. `None` if the layers that were read so far do not settle
/// it.
fn choose(
    tree: &Layers,
    is_whole: bool,
    given: &[String],
    config: &Config,
) -> Result<Option<Vec<String>>> {
    let files = tree.listing.files();
    let has = |path: &String| files.iter().any(|it| tree.follow(path).get(1..) == Some(&it.0));
    if !given.is_empty() {
        let given =
            Vec::from_iter(given.iter().map(|it| format!("/{}", it.trim_start_matches('/'))));
        return Ok(given.iter().all(has).then_some(given));
    }
    if !config.command().is_empty() {
        // A layer that is not read yet may have the program in an earlier folder of the PATH.
        let first =
            config.places().into_iter().find(|it| has(it) || !(is_whole || tree.is_settled(it)));
        return Ok(first.filter(has).map(|it| vec![it]));
    }
    let programs =
        Vec::from_iter(files.iter().filter(|it| it.1 & 0o100 != 0).map(|it| format!("/{}", it.0)));
    ensure!(
        programs.is_empty() && !is_whole,
        "it runs no program that a host could run alone; choose with --member. Its last are: {}",
        some_of(&programs, MEMBERS_SHOWN)
    );
    Ok(None)
}

impl Config {
    /// The image's command without its launchers. It is empty if they start an interpreter.
    fn command(&self) -> Vec<String> {
        let name = |word: &str| word.rsplit('/').next().unwrap_or(word).to_owned();
        let is_launcher = |word: &String| {
            word.ends_with(".sh") || word.starts_with('-') || LAUNCHERS.contains(&&*name(word))
        };
        let is_interpreter = |word: &String| {
            INTERPRETERS
                .contains(&name(word).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
        };
        let words = self.entrypoint.iter().chain(&self.cmd).flatten().cloned();
        let words = Vec::from_iter(words.skip_while(is_launcher));
        if words.first().is_some_and(is_interpreter) { Vec::new() } else { words }
    }

    /// The paths at which to look for the command's program, in order.
    fn places(&self) -> Vec<String> {
        let program = self.command().into_iter().next().unwrap_or_default();
        let path = self.env.iter().flatten().find_map(|it| it.strip_prefix("PATH="));
        let folders = match program.find('/') {
            Some(0) => return vec![program],
            Some(_) => &self.working_dir,
            None => path.unwrap_or("/usr/local/bin:/usr/bin:/bin"),
        };
        let name = program.trim_start_matches("./");
        folders.split(':').map(|it| format!("{}/{name}", it.trim_end_matches('/'))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_is_what_the_launchers_start_unless_that_is_an_interpreter() {
        for (words, expected) in [
            ("/usr/bin/tini -g -- /app --serve", "/app --serve"),
            ("/docker-entrypoint.sh server", "server"),
            ("python3.12 /app/main.py", ""),
            ("/bin/sh -c app", ""),
        ] {
            let cmd = Some(words.split(' ').map(Into::into).collect());
            assert_eq!(Config { cmd, ..Config::default() }.command().join(" "), expected);
        }
    }
}
