//! Real OCI registries, and the real oras and crane to push to them.

use std::fs;
use std::net::{IpAddr, SocketAddr, TcpStream};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::eventually::{Diagnose, eventually};
use crate::kubelet::{Cluster, GATEWAY, require};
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
    /// Starts crane's registry, in plain HTTP and open to anyone.
    pub async fn open() -> Result<Self> {
        let address = free_port(Subnet::random().host(1), PORT)?;
        let serve = Cmd::new(tool("crane")?).args(["registry", "serve"]);
        let serve = serve.flag("address", address.to_string());
        Self::start(&serve, address, vec!["--plain-http".into()], scratch("registry")?).await
    }

    /// Starts Debian's `docker-registry`, with one user and a certificate from [`Self::authority`].
    pub async fn private(username: &str, password: &str) -> Result<Self> {
        Self::with_tls(Subnet::random().host(1), Some((username, password))).await
    }

    /// Starts Debian's `docker-registry` for a cluster's nodes, and makes their sidecars and
    /// containerd trust it.
    pub async fn of(cluster: &Cluster) -> Result<Self> {
        let registry = Self::with_tls(GATEWAY, None).await?;
        for node in cluster.nodes() {
            node.write("/etc/ssl/certs/ca-certificates.crt", 0o644, registry.authority()?)?;
            node.run(["systemctl", "restart", "containerd"])?;
        }
        Ok(registry)
    }

    async fn with_tls(ip: IpAddr, login: Option<(&str, &str)>) -> Result<Self> {
        let (address, dir) = (free_port(ip, PORT)?, scratch("registry")?);
        let file = |name| text(dir.path().join(name));
        pki::write(dir.path(), &[ip])?;
        let mut config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": file("storage")}},
            "http": {"addr": address, "tls": {"certificate": file("api.crt"), "key": file("api.key")}},
        });
        if let Some((username, password)) = login {
            let bcrypt = Cmd::new(tool("caddy")?).args(["hash-password", "--bcrypt-cost=4"]);
            let bcrypt = bcrypt.flag("plaintext", password).run()?;
            fs::write(file("htpasswd"), format!("{username}:{bcrypt}"))?;
            config["auth"] = json!({"htpasswd": {"realm": "test", "path": file("htpasswd")}});
            let auth = BASE64_STANDARD.encode(format!("{username}:{password}"));
            fs::write(
                file("config.json"),
                json!({"auths": {address.to_string(): {"auth": auth}}}).to_string(),
            )?;
        }
        fs::write(file("registry.json"), config.to_string())?;
        let serve = Cmd::new(require("/usr/bin/docker-registry", "docker-registry")?);
        let serve = serve.arg("serve").arg(file("registry.json"));
        Self::start(&serve, address, vec!["--plain-http=false".into()], dir).await
    }

    /// Gives a program this registry's CA and login, where Docker's tools look for them.
    pub fn client(&self, cmd: Cmd) -> Cmd {
        let authority = self.dir.path().join("ca.crt");
        let cmd = cmd.env("HOME", self.dir.path()).env("DOCKER_CONFIG", self.dir.path());
        if authority.exists() { cmd.env("SSL_CERT_FILE", authority) } else { cmd }
    }

    /// Builds an index with an image for each architecture, whose layers are tar archives from the
    /// bottom up. Gives its name with its digest.
    pub fn push_image(
        &self,
        name: &str,
        entrypoint: &str,
        images: &[(&str, &[&[u8]])],
    ) -> Result<String> {
        let crane = |verb: &str| {
            anyhow::Ok(
                self.client(Cmd::new(tool("crane")?)).arg("--insecure").args(verb.split(' ')),
            )
        };
        let name = format!("{}/{name}", self.address);
        let mut index = crane("index append")?.flag("tag", &name);
        for (arch, layers) in images {
            let tag = format!("{name}-{arch}");
            let mut append = crane("append --oci-empty-base")?.flag("new_tag", &tag);
            for (i, layer) in layers.iter().enumerate() {
                let file = self.dir.path().join(format!("layer-{i}"));
                fs::write(&file, layer)?;
                append = append.flag("new_layer", file);
            }
            append.run()?;
            let mutate = crane("mutate")?.flag("set-platform", format!("linux/{arch}"));
            mutate.flag("entrypoint", entrypoint).arg(&tag).run()?;
            index = index.flag("manifest", tag);
        }
        index.run()?;
        Ok(format!("{name}@{}", crane("digest")?.arg(&name).run()?.trim()))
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
        let push = self
            .client(Cmd::new(tool("oras")?))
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
