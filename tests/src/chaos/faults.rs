//! Carries out a schedule on a fleet's processes, and measures those that survive it.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::plugin::runs_on;
use super::schedule::{Action, SURVIVORS, Step, Target};
use super::verdict::Usage;
use crate::eventually::Diagnose;
use crate::local::{Fleet, PATIENCE};
use crate::process::{Process, Signal};

const SAMPLE_EVERY: Duration = Duration::from_millis(40);

/// When each process was killed, and the memory and descriptors that the survivors used.
#[derive(Default)]
pub(super) struct Faults {
    pub(super) kills: HashMap<Target, Vec<Timestamp>>,
    pub(super) usage: HashMap<Target, Vec<Usage>>,
}

impl Faults {
    /// Each burst waits until a host is in the middle of an install. So the faults land on work in
    /// progress, and a slow machine takes longer instead of proving less.
    pub(super) async fn inject(fleet: &mut Fleet, bursts: &[Vec<Step>]) -> Result<Self> {
        let mut faults = Self::default();
        for burst in bursts {
            let (before, since) = (installs(fleet)?, Instant::now());
            while installs(fleet)? == before {
                ensure!(
                    since.elapsed() < PATIENCE,
                    "the rollouts have stalled\n{}",
                    fleet.diagnose()
                );
                faults.sample(fleet).await?;
            }
            let start = Instant::now();
            for step in burst {
                while start.elapsed() < step.at {
                    faults.sample(fleet).await?;
                }
                faults.take(step, process(fleet, step.target)?)?;
            }
        }
        Ok(faults)
    }

    async fn sample(&mut self, fleet: &mut Fleet) -> Result<()> {
        sleep(SAMPLE_EVERY).await;
        for target in SURVIVORS {
            self.usage.entry(target).or_default().push(usage(process(fleet, target)?)?);
        }
        Ok(())
    }

    fn take(&mut self, step: &Step, process: &mut Process) -> Result<()> {
        if step.action != Action::Start {
            ensure_running(process)?;
        }
        match step.action {
            Action::Kill => {
                process.kill();
                self.kills.entry(step.target).or_default().push(Timestamp::now());
            }
            Action::Start => process.restart()?,
            Action::Pause => process.signal(Signal::STOP)?,
            Action::Resume => process.signal(Signal::CONT)?,
        }
        println!("{:.3} {:?} {:?}", Timestamp::now(), step.action, step.target);
        Ok(())
    }
}

fn installs(fleet: &Fleet) -> Result<usize> {
    fleet.nodes.iter().map(|node| Ok(runs_on(node)?.len())).sum()
}

fn process(fleet: &mut Fleet, target: Target) -> Result<&mut Process> {
    let position = match target {
        Target::Operator(index) => return Ok(&mut fleet.operators[index].process),
        Target::Sidecar(index) => return Ok(&mut fleet.nodes[index].sidecar.process),
        Target::Etcd => 0,
        Target::ApiServer => 1,
    };
    fleet.plane_mut()?.processes().nth(position).context("the control plane lacks a process")
}

pub(super) fn ensure_running(process: &Process) -> Result<()> {
    ensure!(process.is_running(), "a process ended by itself:\n{}", process.tail(20));
    Ok(())
}

fn usage(process: &Process) -> Result<Usage> {
    ensure_running(process)?;
    let folder = format!("/proc/{}", process.pid());
    let status = fs::read_to_string(format!("{folder}/status"))?;
    let size = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
    Ok(Usage {
        kibibytes: size.context("the kernel shows no RssAnon")?.trim().parse()?,
        descriptors: fs::read_dir(format!("{folder}/fd"))?.count().try_into()?,
    })
}
