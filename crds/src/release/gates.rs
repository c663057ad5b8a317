//! What else a rollout can be made to wait for: metrics, the calendar, zones and other releases.

use jiff::civil::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Amount, PluginName, Span, VersionRange, Zone};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Approval {
    #[default]
    Automatic,
    Manual,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.min) || has(self.max)", "message": "an analysis needs min, max or both"},
]))]
pub struct Analysis {
    /// The analysis's name, for messages.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// PromQL. $(UPDATED_NODES), $(OTHER_NODES), $(UPDATED_IPS) and $(OTHER_IPS) become regular
    /// expressions, for use in double quotes after =~. An error or an empty result never passes.
    #[schemars(length(min = 1, max = 4096))]
    pub query: String,
    /// The least that every sample must be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min: Option<f64>,
    /// The most that every sample may be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max: Option<f64>,
    /// How often the query runs during the bake. It also runs when the time is up.
    #[serde(default = "default_interval")]
    pub interval: Span,
    /// How many results in a row must be out of bounds to open the breaker. A single one holds the
    /// rollout.
    #[serde(default = "default_failure_limit")]
    #[schemars(range(min = 1, max = 1000))]
    pub failure_limit: u32,
    /// The URL of Prometheus. The default is the chart's analysis.prometheusURL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048), pattern("^https?://"))]
    pub address: Option<String>,
}

fn default_interval() -> Span {
    Span::seconds(15)
}

fn default_failure_limit() -> u32 {
    2
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The days on which the window opens. Leave it out for every day.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 7))]
    pub days: Vec<Day>,
    /// When it opens, such as "22:00".
    #[schemars(with = "String", length(max = 8), pattern(TIME_OF_DAY))]
    pub start: Time,
    /// When it closes. A time that is not after start is on the next day.
    #[schemars(with = "String", length(max = 8), pattern(TIME_OF_DAY))]
    pub end: Time,
    /// The IANA time zone, such as Europe/Berlin or UTC.
    pub time_zone: Zone,
}

const TIME_OF_DAY: &str = "^([01][0-9]|2[0-3]):[0-5][0-9](:00)?$";

/// In the order of [`jiff::civil::Weekday::to_monday_zero_offset`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Topology {
    /// The node label whose values are the zones or racks. Nodes that lack it count as one more.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// A budget for each zone, beside the release's own. A percentage is of the zone's nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<Amount>,
    /// Changes nodes in one zone at a time, in the order of their names.
    pub one_at_a_time: bool,
}

impl Default for Topology {
    fn default() -> Self {
        Self { key: crate::ZONE_LABEL.into(), max_unavailable: None, one_at_a_time: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Dependency {
    /// The other release.
    pub name: PluginName,
    /// Its exact version, or comparisons such as ">=1.4, <2". Leave it out for any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128))]
    pub version: Option<String>,
}

impl Dependency {
    pub fn accepts(&self, version: &str) -> bool {
        self.version.as_ref().is_none_or(|wanted| {
            wanted
                .parse::<VersionRange>()
                .map_or(wanted == version, |range| range.contains(version))
        })
    }
}
