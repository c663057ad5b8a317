//! The kinds of health check.

use std::{net::Ipv6Addr, path::PathBuf, sync::Arc, time::Duration};

use refit_api::{Containerd, Reason, UnitState};
use reqwest::{Client, redirect};
use tokio::net::TcpStream;

use super::{
    runtime,
    unit::{Expectation, Unit, UnitCheck},
};
use crate::{
    Failure, containerd::not_in_effect, failure::root_cause, process::Command, record::Record,
    site::Site,
};

/// How much of a body is searched.
const BODY_BYTES: usize = 16 << 20;
const KUBELET_HEALTH: &str = "http://127.0.0.1:10248/healthz";

/// A check with its variables expanded.
pub(super) enum Check {
    Http {
        url: String,
        contains: Option<String>,
    },
    Tcp {
        address: String,
    },
    Exec(Command),
    Unit(UnitCheck),
    /// A container runtime, and its socket.
    Runtime(Unit, PathBuf),
    Kubelet(Unit),
    /// The configuration that containerd must report, and its socket.
    Containerd(Box<Containerd>, PathBuf),
}

impl Check {
    pub(super) fn all(site: &Arc<Site>, record: &Record) -> Vec<Self> {
        let variables = site.variables_with(&record.content.version, &record.labels);
        let address = |host: &Option<String>, port| {
            let host =
                host.as_ref().map_or(site.node_ip.to_string(), |host| variables.expand(host));
            match host.parse::<Ipv6Addr>() {
                Ok(_) => format!("[{host}]:{port}"),
                Err(_) => format!("{host}:{port}"),
            }
        };
        let mut checks = Vec::new();
        for check in &record.content.health.checks {
            checks.extend(check.http_get.as_ref().map(|get| {
                let (address, path) = (address(&get.host, get.port), variables.expand(&get.path));
                let url = format!("http://{address}/{}", path.strip_prefix('/').unwrap_or(&path));
                Self::Http {
                    url,
                    contains: get.contains.as_ref().map(|text| variables.expand(text)),
                }
            }));
            let tcp = check.tcp_socket.as_ref();
            checks.extend(tcp.map(|tcp| Self::Tcp { address: address(&tcp.host, tcp.port) }));
            let exec = check.exec.as_ref();
            checks.extend(exec.map(|exec| Self::Exec(record.command(site, &exec.command, &[]))));
            checks.extend(check.unit.as_ref().map(|unit| {
                Self::Unit(UnitCheck::new(Unit::new(site, &unit.name), Expectation::Active))
            }));
        }
        for unit in record.content.units.iter().filter(|it| it.state == UnitState::Enabled) {
            let unit = Unit::new(site, &unit.full_name());
            checks.push(Self::Unit(UnitCheck::new(unit, Expectation::DoesNotFail)));
        }
        checks.extend(Self::of_restarted(site, &record.content.restart, Expectation::StaysActive));
        if let Some(installation) = &record.containerd {
            let socket = site.root.resolve(&installation.socket).unwrap_or_default();
            let socket = site.executor.root().join(socket.trim_start_matches('/'));
            checks.push(Self::Containerd(record.content.containerd.clone().into(), socket));
        }
        checks
    }

    /// A restarted unit must stay active. The container runtime and the kubelet must also answer.
    pub(super) fn of_restarted(
        site: &Arc<Site>,
        units: &[String],
        expectation: Expectation,
    ) -> Vec<Self> {
        let answer = |name: &String| {
            let (unit, root) = (Unit::new(site, name), site.executor.root());
            match name.strip_suffix(".service").unwrap_or(name) {
                "containerd" => {
                    Some(Self::Runtime(unit, root.join("run/containerd/containerd.sock")))
                }
                "crio" => Some(Self::Runtime(unit, root.join("run/crio/crio.sock"))),
                "kubelet" => Some(Self::Kubelet(unit)),
                _ => None,
            }
        };
        let active = |name: &String| Self::Unit(UnitCheck::new(Unit::new(site, name), expectation));
        units.iter().map(active).chain(units.iter().filter_map(answer)).collect()
    }

    /// The error names the check and says what it saw.
    pub(super) async fn run(&self, time_limit: Duration) -> Result<(), Failure> {
        let result = tokio::time::timeout(time_limit, self.attempt()).await;
        let result =
            result.unwrap_or_else(|_| Err(miss(format!("no answer within {time_limit:?}"))));
        let Err(failure) = result.map_err(|failure| failure.about(&self.name())) else {
            return Ok(());
        };
        match self {
            // Only the unit's own output says why it does not answer.
            Self::Runtime(unit, _) | Self::Kubelet(unit) => {
                Err(miss(unit.with_output(&failure.message).await))
            }
            _ => Err(failure),
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Http { url, .. } => format!("httpGet {url}"),
            Self::Tcp { address } => format!("tcpSocket {address}"),
            Self::Exec(command) => format!("exec {}", command.program()),
            Self::Containerd(..) => "containerd".into(),
            Self::Unit(check) => format!("unit {}", check.unit.name),
            Self::Runtime(unit, _) | Self::Kubelet(unit) => {
                format!("unit {} does not answer", unit.name)
            }
        }
    }

    async fn attempt(&self) -> Result<(), Failure> {
        let text = |error: std::io::Error| error.to_string();
        let result = match self {
            Self::Http { url, contains } => get(url, contains.as_deref()).await,
            Self::Tcp { address } => TcpStream::connect(address).await.map(drop).map_err(text),
            Self::Exec(command) => command.start(None).await?.succeeded().await,
            Self::Unit(check) => check.run().await,
            Self::Runtime(_, socket) => runtime::ask_version(socket).await.map_err(text),
            Self::Containerd(wanted, socket) => {
                let reported = runtime::ask_config(socket).await.map_err(text);
                reported.and_then(|it| not_in_effect(wanted, &it).map_or(Ok(()), Err))
            }
            Self::Kubelet(_) => get(KUBELET_HEALTH, None).await,
        };
        result.map_err(miss)
    }
}

pub(super) fn miss(cause: String) -> Failure {
    Failure::new(Reason::Unhealthy, cause)
}

/// A new connection each time, straight to the plugin: a proxy or a redirect would answer for it.
async fn get(url: &str, contains: Option<&str>) -> Result<(), String> {
    let client = Client::builder().no_proxy().redirect(redirect::Policy::none()).tls_certs_only([]);
    let mut response =
        client.build().map_err(root_cause)?.get(url).send().await.map_err(root_cause)?;
    if !(200..400).contains(&response.status().as_u16()) {
        return Err(format!("the answer is {}", response.status()));
    }
    let Some(text) = contains.filter(|text| !text.is_empty()) else { return Ok(()) };
    let (mut window, mut searched) = (Vec::new(), 0);
    while searched < BODY_BYTES
        && let Some(chunk) = response.chunk().await.map_err(root_cause)?
    {
        searched += chunk.len();
        // The end of the last chunk stays, since the text may straddle two.
        window.drain(..window.len().saturating_sub(text.len()));
        window.extend_from_slice(&chunk);
        if String::from_utf8_lossy(&window).contains(text) {
            return Ok(());
        }
    }
    Err(format!("the body does not contain {text:?}"))
}
