//! How a node tells that a plugin works.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::content::UnitName;
use crate::{Span, is_default};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HealthSpec {
    /// Checks that must all pass. Every service must also be running.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub checks: Vec<Check>,
    /// How long a new revision has to become healthy, before the node undoes it.
    pub timeout: Span,
    /// How long it must then stay healthy. The default is 5s, or 0s with no services, restarts or checks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stable_for: Option<Span>,
    /// How often the checks run afterwards. The plugin is unhealthy after three misses, or when a
    /// service exits.
    pub interval: Span,
}

impl Default for HealthSpec {
    fn default() -> Self {
        Self {
            checks: Vec::new(),
            timeout: Span::seconds(60),
            stable_for: None,
            interval: Span::seconds(10),
        }
    }
}

/// Exactly one of the fields is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.httpGet), has(self.tcpSocket), has(self.exec), has(self.unit)].exists_one(given, given)",
    "message": "a check needs exactly one of httpGet, tcpSocket, exec and unit",
}]))]
pub struct Check {
    /// Passes on an HTTP status from 200 to 399.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub http_get: Option<HttpGet>,
    /// Passes when a TCP connection opens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tcp_socket: Option<TcpSocket>,
    /// Passes when a command exits with 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exec: Option<Exec>,
    /// Passes while a systemd unit is active.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<Unit>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Unit {
    /// The unit, such as containerd.service.
    #[schemars(with = "UnitName")]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HttpGet {
    /// The host to dial. The default is $(NODE_IP).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub host: Option<String>,
    /// The port.
    #[schemars(range(min = 1))]
    pub port: u16,
    /// The path and query. The default is /.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 2048))]
    pub path: String,
    /// Text that the body must contain. Variables are expanded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub contains: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TcpSocket {
    /// The host to dial. The default is $(NODE_IP).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub host: Option<String>,
    /// The port.
    #[schemars(range(min = 1))]
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Exec {
    /// The program and its arguments, run with no shell. Variables are expanded.
    #[schemars(length(min = 1, max = 128), inner(length(max = 16_384)))]
    pub command: Vec<String>,
}
