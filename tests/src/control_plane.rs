//! A real etcd and kube-apiserver, on loopback or in a network namespace.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::Request;
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::Config;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};

use crate::audit::{self, AuditLog};
use crate::eventually::{Diagnose, eventually};
use crate::kubectl::Kubectl;
use crate::loopback::{Subnet, free_port};
use crate::paths::tool;
use crate::pki;
use crate::process::{Cmd, Process};

/// The address of the `kubernetes` Service, which pods dial.
pub const SERVICE_IP: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 96, 0, 1));
const SERVICE_RANGE: &str = "10.96.0.0/24";
const START_TIMEOUT: Duration = Duration::from_secs(180);

/// Where a control plane listens.
#[derive(Clone, Debug)]
pub enum Network {
    /// On a loopback address of its own.
    Loopback,
    /// On port 6443 of an address in the calling thread's network namespace.
    Namespace(IpAddr),
}

/// Whether the API server logs each write, which slows it down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audit {
    On,
    Off,
}

/// A running control plane. Dropping it kills its processes and leaves its folder.
#[derive(Debug)]
pub struct ControlPlane {
    dir: PathBuf,
    address: SocketAddr,
    etcd_url: String,
    controllers: Vec<Process>,
    api_server: Process,
    etcd: Process,
}

impl ControlPlane {
    /// Starts a control plane with its files in `dir`, and waits until it is ready.
    pub async fn start(dir: impl AsRef<Path>, network: Network) -> Result<Self> {
        Self::start_with(dir, network, Audit::On).await
    }

    pub async fn start_with(dir: impl AsRef<Path>, network: Network, audit: Audit) -> Result<Self> {
        let dir = std::path::absolute(dir)?;
        fs::create_dir_all(&dir)?;
        // The folder holds an administrator's token.
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o700))?;

        let private = Subnet::random().host(1);
        let address = match network {
            Network::Loopback => free_port(private, 6443)?,
            Network::Namespace(ip) => SocketAddr::new(ip, 6443),
        };
        let token = secret()?;
        pki::write(&dir, &[address.ip(), SERVICE_IP])?;
        fs::write(dir.join("tokens.csv"), format!("{token},admin,admin,system:masters\n"))?;
        fs::write(dir.join("admission.json"), admission().to_string())?;
        fs::write(dir.join("audit-policy.json"), audit::policy().to_string())?;

        let etcd_url = format!("http://{}", free_port(private, 2379)?);
        let peer = format!("http://{}", free_port(private, 2380)?);
        let spawn = |cmd: Cmd, name| cmd.spawn(&log(&dir, name));
        let etcd = spawn(etcd(&dir, &etcd_url, &peer)?, "etcd")?;
        let api_server = spawn(api_server(&dir, &etcd_url, address, audit)?, "kube-apiserver")?;

        let plane = Self { dir, address, etcd_url, controllers: Vec::new(), api_server, etcd };
        plane.write_kubeconfig(&plane.kubeconfig(), &plane.url(), &token)?;
        plane.ready().await?;
        Ok(plane)
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    pub fn etcd_url(&self) -> &str {
        &self.etcd_url
    }

    /// Stores an object as it is. The API server would give it a new UID and creation time.
    pub fn put_in_etcd(&self, resource: &str, object: &Value) -> Result<()> {
        let field = |pointer| object.pointer(pointer).and_then(Value::as_str);
        let name = field("/metadata/name").context("an object has a name")?;
        let key = match field("/metadata/namespace") {
            Some(namespace) => format!("/registry/{resource}/{namespace}/{name}"),
            None => format!("/registry/refit.dev/{resource}/{name}"),
        };
        let etcdctl = Cmd::new(tool("etcdctl")?).flag("endpoints", &self.etcd_url);
        etcdctl.args(["put", &key]).stdin(object.to_string()).run().map(drop)
    }

    /// An administrator's kubeconfig, which refers to no other file.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }

    /// kubectl and Helm, as an administrator.
    pub fn kubectl(&self) -> Kubectl {
        Kubectl::new(self.kubeconfig())
    }

    pub fn audit(&self) -> AuditLog {
        AuditLog::new(self.dir.join("audit.log"))
    }

    /// The certificate of the authority behind the API server's own, as PEM.
    pub fn authority(&self) -> Result<Vec<u8>> {
        Ok(fs::read(self.dir.join("ca.crt"))?)
    }

    /// A client's settings for presenting `token`, with no file.
    pub fn access(&self, token: String) -> Result<Config> {
        let mut config = Config::new(self.url().parse()?);
        config.root_cert = Some(vec![CertificateDer::from_pem_slice(&self.authority()?)?.to_vec()]);
        config.auth_info.token = Some(token.into());
        Ok(config)
    }

    /// Writes a kubeconfig that presents `token` to `server`: [`Self::url`] or a proxy for it.
    pub fn write_kubeconfig(&self, path: &Path, server: &str, token: &str) -> Result<()> {
        let authority = BASE64_STANDARD.encode(self.authority()?);
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{
                "name": "refit",
                "cluster": {"server": server, "certificate-authority-data": authority},
            }],
            "users": [{"name": "refit", "user": {"token": token}}],
            "contexts": [{"name": "refit", "context": {"cluster": "refit", "user": "refit"}}],
            "current-context": "refit",
        });
        Ok(fs::write(path, format!("{config:#}\n"))?)
    }

    /// Starts kube-controller-manager and kube-scheduler, which only real kubelets need.
    pub fn start_controllers(&mut self) -> Result<()> {
        let manager = Cmd::new(tool("kube-controller-manager")?)
            .flag("service-account-private-key-file", self.dir.join("sa.key"))
            .flag("root-ca-file", self.dir.join("ca.crt"))
            .flag("flex-volume-plugin-dir", self.dir.join("volume-plugins"));
        let scheduler = Cmd::new(tool("kube-scheduler")?);
        for (cmd, name) in [(manager, "kube-controller-manager"), (scheduler, "kube-scheduler")] {
            let cmd = cmd
                .flag("kubeconfig", self.kubeconfig())
                .args(["--leader-elect=false", "--secure-port=0"]);
            self.controllers.push(cmd.spawn(&log(&self.dir, name))?);
        }
        Ok(())
    }

    /// Begins an outage. etcd keeps every object.
    pub fn stop_api_server(&mut self) {
        self.api_server.kill();
    }

    /// Ends an outage.
    pub async fn start_api_server(&mut self) -> Result<()> {
        self.api_server.restart()?;
        self.ready().await
    }

    /// etcd, the API server and any controllers, to signal, restart or detach.
    pub fn processes(&mut self) -> impl Iterator<Item = &mut Process> {
        [&mut self.etcd, &mut self.api_server].into_iter().chain(&mut self.controllers)
    }

    /// The process ids of etcd and of the API server.
    pub fn pids(&self) -> [u32; 2] {
        [self.etcd.pid(), self.api_server.pid()]
    }

    async fn ready(&self) -> Result<()> {
        // Polling with kubectl would cost as much processor time as the start itself.
        let client = self.kubectl().client().await?;
        let probe = async || {
            client.request_text(Request::get("/readyz").body(Vec::new())?).await?;
            Ok(())
        };
        eventually(self, "the API server is ready", START_TIMEOUT, probe).await
    }
}

impl Diagnose for ControlPlane {
    fn diagnose(&self) -> String {
        self.etcd.tail(10) + &self.api_server.tail(20)
    }
}

/// The folder with the logs and records of a cluster's processes.
pub fn logs(dir: &Path) -> PathBuf {
    dir.join("logs")
}

/// The log of one of a cluster's processes.
pub fn log(dir: &Path, name: &str) -> PathBuf {
    logs(dir).join(format!("{name}.log"))
}

fn secret() -> Result<String> {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes)?;
    Ok(hex::encode(bytes))
}

fn etcd(dir: &Path, url: &str, peer: &str) -> Result<Cmd> {
    Ok(Cmd::new(tool("etcd")?)
        .flag("data-dir", dir.join("etcd"))
        // 5,000 nodes can outgrow the usual 2 GiB between two compactions.
        .flag("quota-backend-bytes", (8_u64 << 30).to_string())
        .flag("listen-client-urls", url)
        .flag("advertise-client-urls", url)
        .flag("listen-peer-urls", peer))
}

fn api_server(dir: &Path, etcd: &str, address: SocketAddr, audit: Audit) -> Result<Cmd> {
    // Kubernetes refuses a loopback address as a Service's endpoint.
    let endpoints = if address.ip().is_loopback() { "none" } else { "lease" };
    let cmd = Cmd::new(tool("kube-apiserver")?)
        .flag("etcd-servers", etcd)
        .flag("bind-address", address.ip().to_string())
        .flag("advertise-address", address.ip().to_string())
        .flag("secure-port", address.port().to_string())
        .flag("endpoint-reconciler-type", endpoints)
        .flag("tls-cert-file", dir.join("api.crt"))
        .flag("tls-private-key-file", dir.join("api.key"))
        .flag("token-auth-file", dir.join("tokens.csv"))
        .flag("service-account-key-file", dir.join("sa.pub"))
        .flag("service-account-signing-key-file", dir.join("sa.key"))
        .flag("service-account-issuer", "https://kubernetes.default.svc")
        .flag("service-cluster-ip-range", SERVICE_RANGE)
        .flag("authorization-mode", "Node,RBAC")
        .flag("admission-control-config-file", dir.join("admission.json"))
        .flag("allow-privileged", "true")
        .flag("kubelet-preferred-address-types", "InternalIP");
    Ok(match audit {
        Audit::On => (cmd.flag("audit-policy-file", dir.join("audit-policy.json")))
            .flag("audit-log-path", dir.join("audit.log")),
        Audit::Off => cmd,
    })
}

/// As on GKE, a pod of the system's priority classes needs a quota that names them.
fn admission() -> Value {
    let classes = ["system-node-critical", "system-cluster-critical"];
    let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": classes});
    let quota = json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "ResourceQuotaConfiguration",
        "limitedResources": [{"resource": "pods", "matchScopes": [scope]}],
    });
    json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration",
        "plugins": [{"name": "ResourceQuota", "configuration": quota}],
    })
}
