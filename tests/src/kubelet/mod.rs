//! A Kubernetes cluster with real kubelets on one machine. It needs root, and no registry.
//!
//! Each node has its own network, root filesystem and systemd, so a plugin can break it freely.
//! It is a container, or a virtual machine with a kernel and a boot loader too.

mod boot;
mod cgroup;
mod cluster;
mod container;
mod disk;
mod network;
mod node;
mod refit;
mod requirements;
mod site;
mod tree;
mod vm;
mod workloads;

pub use self::boot::BootOptions;
pub use self::cluster::{Cluster, PATIENCE, serve};
pub use self::network::{DNS_IP, GATEWAY, Link};
pub use self::node::Node;
pub use self::refit::{OPERATOR_ON_FIRST_NODE, workers};
pub use self::requirements::{BUSYBOX, require};
pub use self::site::clear;
pub use self::tree::Tree;
pub use self::vm::Debian;
pub use self::workloads::BROKEN_BRIDGE;
