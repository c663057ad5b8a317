//! The commands behind the Makefile's targets.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Args, Parser};
use refit_testbed::local::Cluster;
use refit_testbed::local::standing::StandingCluster;
use refit_testbed::{
    bench, chaos, demo, dist, generate, image, kubelet, mutants, samples, upgrade,
};
use tokio::signal::unix::{SignalKind, signal};

/// Developer commands for Refit. The Makefile is the usual way to run them.
#[derive(Parser)]
enum Command {
    /// Show a good and a bad rollout on a local cluster, then clean up
    Demo,
    /// Start a local cluster and leave it running
    Up {
        #[command(flatten)]
        place: Place,
        /// How many nodes, named node-1 and so on
        #[arg(long, default_value_t = 5)]
        nodes: u8,
        /// The names of the nodes, with commas between them
        #[arg(long, value_delimiter = ',', conflicts_with = "nodes")]
        names: Vec<String>,
    },
    /// Stop the local cluster and delete its files
    Down(Place),
    /// Start one of the local cluster's processes again
    Restart {
        #[command(flatten)]
        place: Place,
        /// The process, such as operator-1 or sidecar-node-1
        name: String,
    },
    /// Write the CRDs and the reference page
    Generate {
        /// Write nothing, and fail if a file is stale
        #[arg(long)]
        check: bool,
    },
    /// Write this version's samples of everything that Refit stores
    Samples,
    /// Build the container image as an archive
    Image {
        #[arg(long, default_value = ".dev/refit.tar")]
        output: PathBuf,
    },
    /// Write only the image and the CLI, for a release that another machine publishes
    Archives {
        #[arg(long, default_value = "dist")]
        dir: PathBuf,
    },
    /// Write every file of a release, and publish it if a registry is named
    Dist {
        #[arg(long, default_value = "dist")]
        dir: PathBuf,
        #[command(flatten)]
        destination: Option<dist::Destination>,
    },
    /// Measure Refit beside its baselines on real kubelets, as root
    Bench(bench::Options),
    /// Kill and pause processes during rollouts on a local cluster, and judge what is left
    Chaos(chaos::Options),
    /// Check that the simulator catches each of some unsafe changes to the planner
    Mutants,
    /// Upgrade a local cluster from another version, and check each mix of the two
    Upgrade {
        /// The folder that `make dist` wrote for that version
        #[arg(long)]
        from: PathBuf,
    },
    /// Run a cluster of real kubelets until interrupted, as root
    Kubelets {
        #[arg(long, default_value_t = 3)]
        nodes: u8,
        /// Add one more node, which is a virtual machine with this system
        #[arg(long)]
        machine: Option<kubelet::Debian>,
    },
    /// Become a node of such a cluster
    #[command(hide = true)]
    BootNode(kubelet::BootOptions),
    /// Clean up after such a cluster
    #[command(hide = true)]
    ClearKubelets { dir: PathBuf },
    /// Clean up after a cluster whose owner has died
    #[command(hide = true)]
    Destroy { dir: PathBuf },
}

#[derive(Args)]
struct Place {
    /// The folder for cluster.json and the cluster's files
    #[arg(long, default_value = ".dev")]
    dir: PathBuf,
}

fn main() -> ExitCode {
    match run(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Demo => block_on(demo::run()),
        Command::Up { place, nodes, mut names } => {
            if names.is_empty() {
                names.extend((1..=nodes).map(|number| format!("node-{number}")));
            }
            block_on(up(&StandingCluster::at(&place.dir)?, &names))
        }
        Command::Down(place) => StandingCluster::at(&place.dir)?.down(),
        Command::Restart { place, name } => StandingCluster::at(&place.dir)?.restart(&name),
        Command::Generate { check: false } => generate::write(),
        Command::Generate { check: true } => generate::check(),
        Command::Samples => block_on(samples::take()),
        Command::Image { output } => image::write(&output)
            .inspect(|()| println!("Wrote {} to {}", image::NAME, output.display())),
        Command::Archives { dir } => dist::write_archives(&dir),
        Command::Dist { dir, destination } => {
            dist::write(&dir, destination.as_ref()).map(|checksums| print!("{checksums}"))
        }
        Command::Bench(options) => block_on(bench::run(&options)),
        Command::Chaos(options) => block_on(chaos::run(&options)),
        Command::Mutants => mutants::run(),
        Command::Upgrade { from } => block_on(upgrade::run(&from)),
        Command::Kubelets { nodes, machine } => block_on(kubelet::serve(nodes, machine)),
        Command::BootNode(options) => options.boot(),
        Command::ClearKubelets { dir } => kubelet::clear(&dir),
        Command::Destroy { dir } => Cluster::destroy(&dir),
    }
}

async fn up(cluster: &StandingCluster, names: &[String]) -> Result<()> {
    let description = cluster.up(names).await?;
    println!("Every node is Online. {} describes the cluster.\n", cluster.file().display());
    println!("  export KUBECONFIG='{}'", description.kubeconfig.display());
    println!("  export PATH='{}':\"$PATH\"", description.bin.display());
    println!("  kubectl refit nodes");
    Ok(())
}

/// Runs a command until it ends or is interrupted. Either way it is dropped, and so cleans up.
fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            result = command => result,
            _ = interrupt.recv() => bail!("interrupted"),
            _ = terminate.recv() => bail!("terminated"),
        }
    })
}
