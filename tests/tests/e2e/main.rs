//! Refit on real kubelets, through the chart's own pods. `make e2e` runs these tests, as root,
//! and `make vm` those in `vm`.
//!
//! Each test has a cluster of its own. The ignored ones are slow, and `ALL=1` adds them.

mod anywhere;
mod archives;
mod blame;
mod canary;
mod classes;
mod crash;
mod dist;
mod exporter;
mod image;
mod machine;
mod migration;
mod monitoring;
mod network;
mod plugin;
mod prometheus;
mod reboot;
mod recipe;
mod recipes;
mod registry;
mod rescue;
mod rollout;
mod testbed;
mod vm;
mod way_out;
mod workloads;
