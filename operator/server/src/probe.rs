//! What runs in a probe's pod: one container dials out and ends, and the other listens.

use std::{env, fs, io, net::Ipv6Addr, time::Duration};

use anyhow::Context;
use refit_api::WorkloadCheck;
use refit_service::shutdown_token;
use refit_workloads::Dialled;
use tokio::{
    net::{TcpListener, TcpStream, ToSocketAddrs, lookup_host},
    time::{Instant, sleep, timeout_at},
};

pub(crate) const PORT: u16 = 8080;
/// Every cluster has this Service.
const SERVICE_NAME: &str = "kubernetes.default.svc";
const TRY_AGAIN_AFTER: Duration = Duration::from_millis(100);

#[derive(clap::Parser)]
pub(crate) enum Role {
    /// Make those of the checks that dial out, and leave the answers as the termination message.
    Dial { delay_seconds: u64, patience_seconds: u64, checks: Vec<String> },
    /// Take connections, until stopped.
    Listen,
}

impl Role {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Dial { delay_seconds, patience_seconds, checks } => {
                sleep(Duration::from_secs(delay_seconds)).await;
                let answers = dial(&checks, Duration::from_secs(patience_seconds)).await?;
                Ok(fs::write("/dev/termination-log", serde_json::to_vec(&answers)?)?)
            }
            Self::Listen => {
                let any = [(Ipv6Addr::UNSPECIFIED, PORT).into(), ([0; 4], PORT).into()];
                // The kernel completes handshakes by itself.
                let _listener = TcpListener::bind(&any[..]).await?;
                shutdown_token()?.cancelled().await;
                Ok(())
            }
        }
    }
}

async fn dial(checks: &[String], patience: Duration) -> anyhow::Result<Dialled> {
    let variable = |name| env::var(name).with_context(|| format!("{name} is not set"));
    let (ip, port) = (
        variable("KUBERNETES_SERVICE_HOST")?,
        variable("KUBERNETES_SERVICE_PORT")?.parse::<u16>()?,
    );
    let is_wanted = |check: WorkloadCheck| checks.contains(&check.to_string()).then_some(check);
    let service = async {
        let check = is_wanted(WorkloadCheck::Service)?;
        let failure = connect((&*ip, port), patience).await;
        Some((
            check,
            failure.map(|why| format!("does not reach the Service kubernetes, at {ip}: {why}")),
        ))
    };
    let dns = async {
        let check = is_wanted(WorkloadCheck::Dns)?;
        let failure = retry(patience, || lookup_host((SERVICE_NAME, port))).await;
        Some((check, failure.map(|why| format!("cannot resolve {SERVICE_NAME}: {why}"))))
    };
    let (service, dns) = tokio::join!(service, dns);
    Ok(service.into_iter().chain(dns).collect())
}

/// Why no connection could be made in time, if none could.
pub(crate) async fn connect(
    address: impl ToSocketAddrs + Copy,
    patience: Duration,
) -> Option<String> {
    retry(patience, || TcpStream::connect(address)).await
}

/// Tries until `attempt` works, since a new pod's network may take a moment to be ready. Gives the
/// last error if it never does.
async fn retry<T, F: Future<Output = io::Result<T>>>(
    patience: Duration,
    attempt: impl Fn() -> F,
) -> Option<String> {
    let (deadline, mut why) = (Instant::now() + patience, format!("no answer in {patience:?}"));
    while Instant::now() < deadline {
        match timeout_at(deadline, attempt()).await {
            Ok(Ok(_)) => return None,
            Ok(Err(error)) => why = error.to_string(),
            Err(_) => break,
        }
        sleep(TRY_AGAIN_AFTER).await;
    }
    Some(why)
}
