//! A cluster's network: a bridge in a namespace with no route out, and a namespace for each node.

use std::fs::{self, File};
use std::marker::PhantomData;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::control_plane::SERVICE_IP;
use crate::process::Cmd;

/// The bridge's address, where nodes reach the API server and whatever else a test serves.
pub const GATEWAY: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 77, 0, 1));
/// The cluster's DNS, as its kubelets name it to pods.
pub const DNS_IP: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 96, 0, 10));
const NAMESPACES: &str = "/run/netns";

/// A named network namespace. It lasts until [`remove`] is called.
#[derive(Clone, Debug)]
pub(super) struct Namespace(String);

impl Namespace {
    /// The control plane's namespace, with the bridge that the nodes plug into.
    pub(super) fn with_bridge(name: &str) -> Result<Self> {
        let hub = Self::create(name)?;
        // A bridge otherwise borrows a port's address, and changes it when that node goes.
        hub.ip(&format!(
            "link add bridge0 address 02:00:00:00:00:00 up type bridge
             address add {GATEWAY}/24 dev bridge0"
        ))?;
        Ok(hub)
    }

    /// A program that runs in this namespace.
    pub(super) fn cmd(&self, program: &str) -> Cmd {
        Cmd::new(program).netns(Some(&self.0))
    }

    /// A dnsmasq in place of CoreDNS. It knows one name, and asks no other server.
    pub(super) fn dns(&self) -> Cmd {
        (self.cmd("/usr/sbin/dnsmasq"))
            .args([
                "--no-daemon",
                "--conf-file=/dev/null",
                "--no-resolv",
                "--no-hosts",
                "--local=/#/",
            ])
            .flag("host-record", format!("kubernetes.default.svc.cluster.local,{SERVICE_IP}"))
    }

    /// Moves the calling thread in, until the guard is dropped.
    pub(super) fn enter(&self) -> Result<Entered> {
        let home = File::open("/proc/thread-self/ns/net")?;
        move_into(&File::open(format!("{NAMESPACES}/{}", self.0))?)?;
        Ok(Entered { home, _this_thread: PhantomData })
    }

    fn create(name: &str) -> Result<Self> {
        Cmd::new("ip").args(["netns", "add", name]).run()?;
        let namespace = Self(name.to_owned());
        namespace.ip("link set lo up")?;
        namespace.cmd("busybox").args(["sysctl", "-w", "net.ipv4.ip_forward=1"]).run()?;
        Ok(namespace)
    }

    fn ip(&self, commands: &str) -> Result<()> {
        self.cmd("ip").args(["-batch", "-"]).stdin(format!("{commands}\n")).run().map(drop)
    }

    fn nft(&self, commands: &str) -> Result<()> {
        self.cmd("nft").arg(commands).run().map(drop)
    }
}

/// Moves the thread back to its earlier network namespace when dropped.
#[derive(Debug)]
pub(super) struct Entered {
    home: File,
    _this_thread: PhantomData<*const ()>,
}

impl Drop for Entered {
    fn drop(&mut self) {
        let _ = move_into(&self.home);
    }
}

fn move_into(namespace: &File) -> Result<()> {
    Ok(move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?)
}

/// Removes the namespaces with a chosen name.
pub(super) fn remove(chosen: impl Fn(&str) -> bool) -> Result<()> {
    for entry in fs::read_dir(NAMESPACES).into_iter().flatten() {
        if let Some(name) = entry?.file_name().to_str().filter(|name| chosen(name)) {
            Cmd::new("ip").args(["netns", "delete", name]).run()?;
        }
    }
    Ok(())
}

/// A node's connection to its cluster, and the ways to break it.
#[derive(Debug)]
pub struct Link {
    hub: Namespace,
    own: Namespace,
    number: u8,
}

impl Link {
    pub(super) fn new(hub: &Namespace, namespace: &str, number: u8) -> Self {
        Self { hub: hub.clone(), own: Namespace(namespace.to_owned()), number }
    }

    pub fn ip(&self) -> IpAddr {
        Ipv4Addr::new(10, 77, 0, 10 + self.number).into()
    }

    /// A program of this machine that runs on the node's network.
    pub fn cmd(&self, program: &str) -> Cmd {
        self.own.cmd(program)
    }

    /// Loses every frame, both ways. The node keeps its carrier, so nothing tells it.
    pub fn cut(&self) -> Result<()> {
        self.set_port_state("disabled")
    }

    /// Undoes [`Self::cut`].
    pub fn mend(&self) -> Result<()> {
        self.set_port_state("forwarding")
    }

    /// Drops the packets for the node that match an nftables expression: `meta l4proto udp`, say.
    pub fn block_incoming(&self, packets: &str) -> Result<()> {
        self.own.nft(&format!("add rule inet faults input iifname eth0 {packets} drop"))
    }

    /// Drops the packets to and from the node's pods that match such an expression.
    pub fn block_for_pods(&self, packets: &str) -> Result<()> {
        self.own.nft(&format!("add rule inet faults forward {packets} drop"))
    }

    /// Undoes every block.
    pub fn unblock(&self) -> Result<()> {
        self.own.nft("flush table inet faults")
    }

    /// Caps what reaches the node, at a rate such as `100mbit`.
    pub fn limit(&self, rate: &str) -> Result<()> {
        let rule = format!(
            "qdisc replace dev {} root tbf rate {rate} burst 256k latency 100ms",
            self.port()
        );
        self.hub.cmd("tc").args(rule.split(' ')).run().map(drop)
    }

    /// All that has been sent to the node, with the headers of its packets.
    pub fn bytes_received(&self) -> Result<u64> {
        let show = self.hub.cmd("ip").args(["-json", "-statistics", "link", "show", &self.port()]);
        let links: serde_json::Value = serde_json::from_str(&show.run()?)?;
        links[0]["stats64"]["tx"]["bytes"].as_u64().context("ip shows no counter")
    }

    pub(super) fn pod_range(&self) -> String {
        format!("10.88.{}.0/24", self.number)
    }

    /// Gives the node a new namespace, as a boot does: no rule or socket is left from before.
    pub(super) fn plug(&self) -> Result<()> {
        let (ip, port, pods) = (self.ip(), self.port(), self.pod_range());
        let Namespace(own) = Namespace::create(&self.own.0)?;
        self.hub.ip(&format!(
            "link add {port} master bridge0 up type veth peer name eth0 netns {own}
             route replace {pods} via {ip}"
        ))?;
        self.own.ip(&self.addresses())?;
        self.own.nft(&rules())
    }

    /// Makes the port that a virtual machine plugs into, and gives its name and the hub's.
    pub(super) fn add_tap(&self) -> Result<(String, &str)> {
        let (ip, port, pods) = (self.ip(), self.port(), self.pod_range());
        self.hub.ip(&format!(
            "tuntap add {port} mode tap
             link set {port} master bridge0 up
             route replace {pods} via {ip}"
        ))?;
        Ok((port, &self.hub.0))
    }

    pub(super) fn namespace(&self) -> &str {
        &self.own.0
    }

    pub(super) fn hardware_address(&self) -> String {
        format!("02:00:00:00:00:{:02x}", self.number)
    }

    /// What the node runs through `ip -batch`.
    pub(super) fn addresses(&self) -> String {
        format!(
            "link set eth0 address {} up
             address add {}/24 dev eth0
             route add default via {GATEWAY}",
            self.hardware_address(),
            self.ip()
        )
    }

    pub(super) fn unplug(&self) -> Result<()> {
        // The kernel would delete the port with the namespace, but perhaps after the next boot.
        self.hub.ip(&format!("link delete {}", self.port()))?;
        remove(|name| name == self.own.0)
    }

    fn port(&self) -> String {
        format!("port{}", self.number)
    }

    fn set_port_state(&self, state: &str) -> Result<()> {
        self.hub.cmd("bridge").args(["link", "set", "dev", &self.port(), "state", state]).run()?;
        Ok(())
    }
}

/// A node's nftables rules. They stand in for kube-proxy for the two Services that pods need, and
/// have empty chains for injected faults.
pub(super) fn rules() -> String {
    let services = format!(
        "ip daddr {SERVICE_IP} tcp dport 443 dnat to {GATEWAY}:6443; ip daddr {DNS_IP} dnat to {GATEWAY}"
    );
    format!(
        "table ip services {{
            chain pods {{ type nat hook prerouting priority -100; {services}; }}
            chain host {{ type nat hook output priority -100; {services}; }}
        }}
        table inet faults {{
            chain input {{ type filter hook input priority 0; }}
            chain forward {{ type filter hook forward priority 0; }}
        }}"
    )
}
