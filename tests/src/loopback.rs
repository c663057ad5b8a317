//! Loopback addresses and ports that let many clusters share one machine.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, UdpSocket};

use anyhow::{Context, Result};

use crate::process::between_spawns;

/// A /24 within 127.0.0.0/8, all of which Linux serves with no setup.
#[derive(Clone, Copy, Debug)]
pub struct Subnet([u8; 2]);

impl Subnet {
    /// 127.0.0.0/24, the easiest to type.
    pub const FIRST: Self = Self([0, 0]);

    /// One of 65,000 others.
    pub fn random() -> Self {
        Self([fastrand::u8(1..), fastrand::u8(..)])
    }

    pub fn host(self, number: u8) -> IpAddr {
        Ipv4Addr::new(127, self.0[0], self.0[1], number).into()
    }
}

/// The address with the usual port if that is free, and otherwise with any free port.
pub fn free_port(ip: IpAddr, usual: u16) -> Result<SocketAddr> {
    probe(ip, usual, |port| TcpListener::bind((ip, port))?.local_addr())
}

/// The same for UDP.
pub fn free_udp_port(ip: IpAddr, usual: u16) -> Result<u16> {
    Ok(probe(ip, usual, |port| UdpSocket::bind((ip, port))?.local_addr())?.port())
}

fn probe(
    ip: IpAddr,
    usual: u16,
    bind: impl Fn(u16) -> io::Result<SocketAddr>,
) -> Result<SocketAddr> {
    between_spawns(|| bind(usual).or_else(|_| bind(0)))
        .with_context(|| format!("cannot listen on {ip}"))
}
