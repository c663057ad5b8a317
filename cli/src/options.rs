//! The command line.

use clap::{Parser, Subcommand};

use crate::{
    audit,
    cluster::ConnectionOptions,
    control::{Rollback, Target},
    init, inventory,
    manifest::Files,
    nodes,
    output::Format,
    status, stop,
};

/// Preview, follow, explain and steer Refit's rollouts.
#[derive(Parser)]
#[command(name = "kubectl-refit", bin_name = "kubectl refit", version)]
pub(crate) struct Options {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// How to print the answer
    #[arg(short, long, global = true, default_value = "text", display_order = 100)]
    pub(crate) output: Format,
    #[command(flatten)]
    pub(crate) access: ConnectionOptions,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show a rollout with its steps, breaker, nodes and failures, or list every release
    Status(status::Options),
    /// Show what applying a file would do, and change nothing
    Plan(Files),
    /// Say why a node is not on the desired revision, and what would clear it
    Why {
        /// The release
        name: String,
        /// The node
        node: String,
    },
    /// List the nodes, with liveness, class and plugins
    Nodes(nodes::Options),
    /// List a release's last ten revisions with their verdicts, and its latest decisions
    History {
        /// The release
        name: String,
    },
    /// List finished tasks, and check the signatures on their receipts
    Audit(audit::Options),
    /// Ask what is installed on the hosts
    Inventory(inventory::Options),
    /// Give the approval that a rollout waits for
    Promote(Target),
    /// Start no more changes for a release
    Pause {
        /// The release
        name: String,
    },
    /// Go on after a pause
    Resume {
        /// The release
        name: String,
    },
    /// Reject a revision that is not yet stable, and take it off every node
    Abort(Target),
    /// Return every node to the last good revision, or to an earlier one
    Rollback(Rollback),
    /// Close the breaker, try failed nodes again and write off dead ones
    Retry(Target),
    /// Stop every rollout in the cluster, or let them go on
    Stop(stop::Options),
    /// Write a manifest for a download or a container image
    Init(init::Options),
    /// Fill in and refresh the digests in a manifest's file
    Pin(Files),
    /// Turn OpenShift's MachineConfigs into releases
    Import(Files),
    /// Check manifests, with no cluster
    Lint(Files),
    /// Print a shell's completion script for kubectl-refit
    Completion {
        /// The shell
        shell: clap_complete::Shell,
    },
}
