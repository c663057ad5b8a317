//! Installs a program from each archive format, and trees of many small files.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::{Result, ensure};

use super::by_hand;
use super::figure::{Figure, RUNS};
use super::large_artifact::peak_mib;
use super::rig::{Rig, UNPACKED, beside};
use crate::archive::{Member, tar_gz};
use crate::paths::{scratch, tool};
use crate::process::Cmd;

const FORMATS: [&str; 6] = ["tar", "tar.gz", "tar.zst", "tar.xz", "tar.bz2", "zip"];
const PROGRAM_KIB: [usize; 2] = [64, 8 << 10];
const FILES: [usize; 2] = [5_000, 50_000];

pub(super) async fn formats() -> Result<Vec<Figure>> {
    let (rig, real) = (Rig::start().await?, fs::read(tool("kubectl")?)?);
    let mut figures = Vec::new();
    for (kib, format) in PROGRAM_KIB.into_iter().flat_map(|kib| FORMATS.map(|it| (kib, it))) {
        let mut runs = Vec::new();
        for run in 0..RUNS {
            // Other bytes each time, so that the node's cache is of no use.
            let program = &real[run..][..kib << 10];
            let archive = rig.origin.publish(&format!("/program.{format}"), pack(program, format)?);
            let by_hand = by_hand::unpack(&archive, scratch("by-hand")?.path()).await?;
            runs.push((rig.unpack(&archive).await?, by_hand));
            let installed = fs::read(rig.node().path(UNPACKED).join("program"))?;
            ensure!(installed == program, "another program came out of the {format}");
            rig.remove().await?;
        }
        figures.push(beside(format!("seconds for {kib} KiB as {format}"), by_hand::NAME, &runs));
    }
    Ok(figures)
}

/// Packs a program with the real tools, at their default compression levels.
fn pack(program: &[u8], format: &str) -> Result<Vec<u8>> {
    let folder = scratch("pack")?;
    let [file, archive] = ["program", &format!("it.{format}")].map(|it| folder.path().join(it));
    fs::write(&file, program)?;
    let pack = match format {
        "zip" => Cmd::new("zip").arg("--junk-paths").arg(&archive).arg(&file),
        _ => (Cmd::new("tar").args(["--create", "--auto-compress"]).flag("file", &archive))
            .flag("directory", folder.path())
            .arg("program"),
    };
    pack.run()?;
    Ok(fs::read(archive)?)
}

/// Measures each size only once, since removing the larger tree takes most of a minute on a disk
/// that discards freed blocks.
pub(super) async fn small_files() -> Result<Vec<Figure>> {
    let (rig, mut figures) = (Rig::start().await?, Vec::<Figure>::new());
    for count in FILES {
        let folder = scratch("by-hand")?;
        let figure = |verb, run: (f64, f64)| {
            let target = (count == FILES[1]).then_some(1.2 * run.1);
            let quantity = format!("seconds to {verb} {count} files");
            Figure { target, ..beside(quantity, by_hand::NAME, &[run]) }
        };
        let kept = || {
            Ok::<_, std::io::Error>(fs::metadata(rig.node().path(UNPACKED).join(name(0)))?.ino())
        };
        for (verb, version, changed) in
            [("install", 1, count), ("upgrade", 2, count), ("upgrade 10 of", 3, 10)]
        {
            let (archive, first) = (tree(count, version, changed)?, kept().ok());
            let archive = rig.origin.publish("/tree.tar.gz", archive);
            let by_hand = by_hand::unpack(&archive, folder.path()).await?;
            let mut timed = figure(verb, (rig.unpack(&archive).await?, by_hand));
            if changed < count {
                let install = &figures[figures.len() - 2];
                timed.target = timed.target.map(|_| install.refit.median / 5.0);
            }
            figures.push(timed);
            let last = rig.node().read(&format!("{UNPACKED}/{}", name(count - 1)));
            ensure!(last == Some(content(count - 1, version)), "the last file is {last:?}");
            ensure!(changed == count || first == Some(kept()?), "an unchanged file was written");
        }
        let removal = (rig.remove().await?, by_hand::remove(folder.path()).await?);
        ensure!(!rig.node().path(UNPACKED).exists(), "{UNPACKED} is left");
        figures.push(figure("remove", removal));
        let peak = Figure::alone("MiB resident in the sidecar, at most", peak_mib(rig.node())?);
        figures.push(peak.at_most(48.0));
    }
    Ok(figures)
}

/// The last `changed` files differ from those of the version before.
fn tree(count: usize, version: usize, changed: usize) -> Result<Vec<u8>> {
    let version = |number| version - usize::from(number < count - changed);
    let files: Vec<_> =
        (0..count).map(|number| (name(number), content(number, version(number)))).collect();
    let members = files.iter().map(|(name, content)| (&**name, 0o644, content.as_bytes()));
    tar_gz(&members.collect::<Vec<Member>>())
}

fn name(number: usize) -> String {
    format!("lib/package-{}/module-{}/file-{number}.js", number / 500, number / 50)
}

fn content(number: usize, version: usize) -> String {
    format!("// file {number}, version {version}\n").repeat(1 + number % 60)
}
