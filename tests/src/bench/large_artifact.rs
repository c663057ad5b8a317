//! Installs 1 GiB, beside the same by hand.
//!
//! The archive is a plain tar of random bytes, so a faster decompressor cannot hide a slower copy.

use std::fs;

use anyhow::{Result, ensure};

use super::by_hand;
use super::figure::{Figure, RUNS};
use super::rig::{Rig, UNPACKED, beside};
use super::usage::mebibytes;
use crate::archive::tar;
use crate::local::Node;
use crate::paths::scratch;

const SIZE: usize = 1 << 30;
pub(super) const MEMORY_MIB: f64 = 32.0;

pub(super) async fn run() -> Result<Vec<Figure>> {
    let rig = Rig::start().await?;
    let (idle, mut runs) = (peak_mib(rig.node())?, Vec::new());
    for _ in 0..RUNS {
        // New bytes each time, so that the node's cache is of no use.
        let published = rig.origin.publish("/large.tar", archive()?);
        let by_hand = by_hand::unpack(&published, scratch("by-hand")?.path()).await?;
        runs.push((rig.unpack(&published).await?, by_hand));
        let installed = fs::metadata(rig.node().path(UNPACKED).join("large"))?.len();
        ensure!(installed == SIZE as u64, "only {installed} bytes were installed");
        rig.remove().await?;
    }
    let time = beside("seconds from apply to Healthy".into(), by_hand::NAME, &runs);
    let peak = [(peak_mib(rig.node())?, idle)];
    let memory = beside("MiB resident in the sidecar, at most".into(), "before", &peak);
    let by_hand = time.baseline.median;
    Ok(vec![time.at_most(by_hand), memory.at_most(MEMORY_MIB)])
}

fn archive() -> Result<Vec<u8>> {
    let mut block = vec![0; 1 << 20];
    fastrand::fill(&mut block);
    tar(&[("large", 0o644, &block.repeat(SIZE / block.len()))])
}

pub(super) fn peak_mib(node: &Node) -> Result<f64> {
    mebibytes(node.sidecar.process.pid(), "VmHWM")
}
