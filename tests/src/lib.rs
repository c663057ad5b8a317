//! Real clusters for tests, benchmarks and the demo, and the developer commands built on them.

pub mod archive;
pub mod audit;
pub mod bench;
pub mod chaos;
pub mod control_plane;
pub mod cosign;
pub mod demo;
pub mod dist;
pub mod eventually;
pub mod generate;
pub mod image;
pub mod inventory;
pub mod kubectl;
pub mod kubelet;
pub mod local;
pub mod loopback;
pub mod origin;
pub mod paths;
mod pki;
pub mod process;
mod process_id;
pub mod proxy;
pub mod registry;
pub mod release;
pub mod samples;
mod server;
pub mod upgrade;
