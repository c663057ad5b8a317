//! Records Events on releases and nodes. They are for people, so nothing waits for them or retries them.

use std::sync::Arc;

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Resource,
    api::{ObjectMeta, PostParams},
};
use refit_api::{NodeCapability, PluginRelease};
use refit_service::{ApiClock, Connection};
use tokio::sync::Semaphore;
use tracing::{info, warn};

/// The limit on concurrent sends. Each takes a connection, and one plan can have a security event
/// for each of hundreds of nodes.
const SENT_AT_ONCE: usize = 8;

/// kube's own recorder folds Events of one reason into a series, which would hide the later notes.
pub(crate) struct Recorder {
    api: Api<Event>,
    clock: ApiClock,
    instance: String,
    room: Arc<Semaphore>,
}

impl Recorder {
    pub(crate) fn new(connection: &Connection, instance: &str) -> Self {
        // Where Kubernetes keeps the Events of cluster-scoped objects.
        let api = Api::namespaced(connection.client.clone(), "default");
        let room = Arc::new(Semaphore::new(SENT_AT_ONCE));
        Self { api, clock: connection.clock.clone(), instance: instance.into(), room }
    }

    pub(crate) fn record(&self, release: &ObjectMeta, events: Vec<refit_planner::Event>) {
        for event in &events {
            info!(release = release.name, reason = event.reason, "{}", event.note);
        }
        let encode = |event| self.encode::<PluginRelease>(release, "RollOut", event);
        self.send(events.into_iter().map(encode).collect());
    }

    pub(crate) fn record_on_node(&self, capability: &ObjectMeta, event: refit_planner::Event) {
        self.send(vec![self.encode::<NodeCapability>(capability, "Verify", event)]);
    }

    fn send(&self, events: Vec<Event>) {
        let (api, room) = (self.api.clone(), self.room.clone());
        tokio::spawn(async move {
            let _place = room.acquire().await;
            for event in events {
                if let Err(error) = api.create(&PostParams::default(), &event).await {
                    warn!(%error, reason = event.reason, "cannot record an Event");
                }
            }
        });
    }

    fn encode<K: Resource<DynamicType = ()>>(
        &self,
        object: &ObjectMeta,
        action: &str,
        event: refit_planner::Event,
    ) -> Event {
        // A node's whole name may leave no room for a suffix.
        let name = object.name.iter().flat_map(|name| name.split('.')).next().unwrap_or_default();
        Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{name:.63}-")),
                ..ObjectMeta::default()
            },
            regarding: Some(ObjectReference {
                api_version: Some(K::api_version(&()).into()),
                kind: Some(K::kind(&()).into()),
                name: object.name.clone(),
                uid: object.uid.clone(),
                ..ObjectReference::default()
            }),
            type_: Some(if event.warning { "Warning" } else { "Normal" }.into()),
            action: Some(action.into()),
            reason: Some(event.reason),
            note: Some(event.note.to_string()),
            event_time: Some(MicroTime(self.clock.now())),
            reporting_controller: Some("refit.dev/operator".into()),
            reporting_instance: Some(self.instance.clone()),
            ..Event::default()
        }
    }
}
