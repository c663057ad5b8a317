//! Tells the planner which nodes the operator's own replicas run on.

use std::pin::pin;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    runtime::{WatchStreamExt, reflector, watcher},
};
use refit_planner::Report;
use refit_service::watch_backoff;
use tracing::warn;

use super::Reporter;

const REPLICAS: &str = "app.kubernetes.io/name=refit,app.kubernetes.io/component=operator";

pub(super) async fn follow(pods: Api<Pod>, reporter: Reporter) {
    let (replicas, store) = reflector::store();
    let events = watcher(pods, watcher::Config::default().labels(REPLICAS));
    let mut events = pin!(events.backoff(watch_backoff()).reflect(store));
    while let Some(event) = events.next().await {
        match event {
            Ok(watcher::Event::Init | watcher::Event::InitApply(_)) => {}
            Ok(_) => {
                let nodes = replicas
                    .state()
                    .into_iter()
                    .filter_map(|it| it.spec.as_ref()?.node_name.clone());
                reporter.send(Report::OperatorNodes(nodes.map(Into::into).collect())).ok();
            }
            Err(error) => warn!(%error, "cannot watch the operator's pods"),
        }
    }
}
