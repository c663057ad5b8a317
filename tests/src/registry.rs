//! Real OCI registries on loopback, and the real oras to push to them.

use std::fs;
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::eventually::{Diagnose, eventually};
use crate::kubelet::require;
use crate::local::PATIENCE;
use crate::loopback::{Subnet, free_port};
use crate::origin::{Published, sha256};
use crate::paths::{scratch, text, tool};
use crate::pki;
use crate::process::{Cmd, Process};

/// Below the range from which the kernel hands out ports, so nobody takes it before the registry.
const PORT: u16 = 5000;

/// Serves until it is dropped.
#[derive(Debug)]
pub struct Registry {
    pub address: SocketAddr,
    process: Process,
    /// What oras needs to reach it.
    flags: Vec<String>,
    dir: TempDir,
}

impl Registry {
    /// crane's, in plain HTTP and open to anyone.
    pub async fn open() -> Result<Self> {
        let address = free_port(Subnet::random().host(1), PORT)?;
        let serve = Cmd::new(tool("crane")?).args(["registry", "serve"]);
        let serve = serve.flag("address", address.to_string());
        Self::start(&serve, address, vec!["--plain-http".into()], scratch("registry")?).await
    }

    /// Debian's, with one user and a certificate from [`Self::authority`].
    pub async fn private(username: &str, password: &str) -> Result<Self> {
        let (address, dir) = (free_port(Subnet::random().host(1), PORT)?, scratch("registry")?);
        let file = |name| text(dir.path().join(name));
        pki::write(dir.path(), &[address.ip()])?;
        let bcrypt = Cmd::new(tool("caddy")?).args(["hash-password", "--bcrypt-cost=4"]);
        let bcrypt = bcrypt.flag("plaintext", password).run()?;
        fs::write(file("htpasswd"), format!("{username}:{bcrypt}"))?;
        let config = json!({
            "version": "0.1",
            "storage": {"inmemory": {}},
            "auth": {"htpasswd": {"realm": "test", "path": file("htpasswd")}},
            "http": {"addr": address, "tls": {"certificate": file("api.crt"), "key": file("api.key")}},
        });
        fs::write(file("config.json"), config.to_string())?;
        let serve = Cmd::new(require("/usr/bin/docker-registry", "docker-registry")?);
        let flags = vec![
            "--plain-http=false".into(),
            format!("--ca-file={}", file("ca.crt")),
            format!("--username={username}"),
            format!("--password={password}"),
        ];
        Self::start(&serve.arg("serve").arg(file("config.json")), address, flags, dir).await
    }

    /// The private registry's CA, in PEM.
    pub fn authority(&self) -> Result<String> {
        Ok(fs::read_to_string(self.dir.path().join("ca.crt"))?)
    }

    /// Pushes one file. Gives it as a release should name it, and the digest that oras prints.
    pub fn push(&self, reference: &str, content: &[u8]) -> Result<(Published, String)> {
        let (file, reference) =
            (self.dir.path().join("file"), format!("{}/{reference}", self.address));
        fs::write(&file, content)?;
        let push = Cmd::new(tool("oras")?)
            .env("HOME", self.dir.path())
            .args(["push", "--format=json", "--disable-path-validation"])
            .args(&self.flags);
        let pushed: Value = serde_json::from_str(&push.arg(&reference).arg(file).run()?)?;
        let manifest = pushed["digest"].as_str().context("oras printed no digest")?;
        Ok((
            Published { url: format!("oci://{reference}"), digest: sha256(content) },
            manifest.into(),
        ))
    }

    async fn start(
        serve: &Cmd,
        address: SocketAddr,
        flags: Vec<String>,
        dir: TempDir,
    ) -> Result<Self> {
        let process = serve.spawn(&dir.path().join("registry.log"))?;
        let registry = Self { address, process, flags, dir };
        let listens = async || Ok(TcpStream::connect(address).map(drop)?);
        eventually(&registry, "the registry listens", PATIENCE, listens).await?;
        Ok(registry)
    }
}

impl Diagnose for Registry {
    fn diagnose(&self) -> String {
        self.process.tail(20)
    }
}
