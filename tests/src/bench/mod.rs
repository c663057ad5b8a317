//! Measures Refit beside a baseline that does the same job.

mod archives;
mod bad_change;
mod bad_version;
mod by_hand;
mod cli;
mod daemon_set;
mod drain;
mod edits;
mod figure;
mod file_change;
pub mod fleet;
mod host_tools;
mod idle;
mod image;
mod inventory;
mod large_artifact;
mod pin;
mod report;
mod rig;
mod serf;
mod sharing;
mod sidecar_metrics;
mod silence;
mod usage;

use anyhow::Result;
use clap::ValueEnum;
use serde_json::json;
use tokio::sync::OnceCell;

use self::figure::Figure;
use self::report::Report;
use crate::kubelet::{Cluster, OPERATOR_ON_FIRST_NODE};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Benchmark {
    /// Install 1 GiB on a local node, beside curl, sha256sum, tar and sync
    LargeArtifact,
    /// Install a small and a large program from each archive format, beside the same tools
    Formats,
    /// Install, upgrade and remove 5,000 and 50,000 small files, beside the same tools and rm
    SmallFiles,
    /// Set 1 and 64 keys in a small and a large file of each format, beside sed and sync
    Edits,
    /// Take the inventory of a node with few and with many packages, beside dpkg-query
    Inventory,
    /// Change a node that has few and many pods to evict, beside kubectl drain
    Drain,
    /// Scrape a sidecar with one plugin and with 50, beside its /healthz
    SidecarMetrics,
    /// Measure sidecars at rest after a rollout, beside Serf
    Idle,
    /// Time each command of kubectl refit, on a small and a large fleet, beside kubectl get
    Cli,
    /// Fill in the digest of a small and a large download, beside curl and sha256sum
    Pin,
    /// Roll out a file from an origin of 100 Mbit/s to local nodes, beside the same with no sharing
    Sharing,
    /// Fetch 64 MiB at 4 MiB/s from a holder that lies or is killed, beside an honest one
    UnsoundHolders,
    /// Roll out to thousands of sidecars with hosts in memory, beside a bare client's writes
    Fleet,
    /// The same with heartbeats and inventory, on 2,000 sidecars
    ShippedFleet,
    /// See whether release after release leaves anything behind in etcd
    ManyReleases,
    /// Take 20 MB from an image of 500 MB over 100 Mbit/s, beside a DaemonSet that pulls it
    Image,
    /// Install a package, and give containerd runtimes, beside the same by hand
    HostTools,
    /// Change one host file, one node at a time, beside a DaemonSet
    OneByOne,
    /// The same on all nodes at once
    AllAtOnce,
    /// Roll out a version that dies 20 s after it starts, beside a DaemonSet
    BadVersion,
    /// Roll out a CNI plugin that sets up no pod, beside a DaemonSet; and time a good change
    BadChange,
    /// Notice a canary that was cut off, beside Serf
    SilentCanary,
}

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Run only these benchmarks, with commas between them
    #[arg(long, value_delimiter = ',')]
    only: Vec<Benchmark>,
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u8).range(3..))]
    nodes: u8,
    /// How many nodes the large fleet of the benchmark cli has
    #[arg(long, default_value_t = 5000)]
    large_fleet: usize,
    #[command(flatten)]
    sharing: sharing::Options,
    #[command(flatten)]
    fleet: fleet::Options,
}

/// Prints each figure as it is measured, and writes them all to `.dev/bench.json`.
pub async fn run(options: &Options) -> Result<()> {
    let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
    let cores = std::thread::available_parallelism()?;
    println!("{cores} cores, {profile} build; a cluster of real kubelets has {}", options.nodes);
    // Started on first use, so that what needs no kubelets has the machine to itself.
    let started = OnceCell::new();
    let start = async || {
        let cluster = Cluster::start(options.nodes).await?;
        cluster.install_refit(&[OPERATOR_ON_FIRST_NODE]).await?;
        Ok(cluster)
    };

    let chosen = if options.only.is_empty() { Benchmark::value_variants() } else { &options.only };
    let mut report =
        Report::open(json!({"profile": profile, "cores": cores, "kubelets": options.nodes}))?;
    for benchmark in chosen {
        let about = benchmark.to_possible_value().unwrap_or_default();
        report.begin(about.get_name(), &about.get_help().cloned().unwrap_or_default().to_string());
        let figures = benchmark.run(options, &mut report, started.get_or_try_init(start)).await?;
        figures.into_iter().try_for_each(|figure| report.add(figure))?;
    }
    println!("\nEvery sample is in {}", report.path.display());
    Ok(())
}

impl Benchmark {
    async fn run<'a>(
        self,
        options: &Options,
        report: &mut Report,
        cluster: impl Future<Output = Result<&'a Cluster>>,
    ) -> Result<Vec<Figure>> {
        match self {
            Self::LargeArtifact => large_artifact::run().await,
            Self::Formats => archives::formats().await,
            Self::SmallFiles => archives::small_files().await,
            Self::Edits => edits::run().await,
            Self::Inventory => inventory::run().await,
            Self::Drain => drain::run().await,
            Self::SidecarMetrics => sidecar_metrics::run().await,
            Self::Idle => idle::run().await,
            Self::Cli => cli::run(options.large_fleet).await,
            Self::UnsoundHolders => sharing::unsound_holders().await,
            Self::Sharing => sharing::run(&options.sharing).await,
            // It takes minutes, so it reports as it goes.
            Self::Fleet => fleet::run(&options.fleet, report).await.map(|()| Vec::new()),
            Self::ShippedFleet => {
                fleet::as_shipped(&options.fleet, report).await.map(|()| Vec::new())
            }
            Self::Pin => pin::run().await,
            Self::HostTools => host_tools::run().await,
            Self::ManyReleases => fleet::many_releases().await,
            Self::Image => image::run().await,
            Self::OneByOne => file_change::one_by_one(cluster.await?).await,
            Self::AllAtOnce => file_change::all_at_once(cluster.await?).await,
            Self::BadVersion => bad_version::run(cluster.await?).await,
            Self::BadChange => bad_change::run(cluster.await?).await,
            Self::SilentCanary => silence::run(cluster.await?).await,
        }
    }
}
