//! Runs the planner's queries against Prometheus.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use refit_planner::{Query, Reading, Report};
use serde::Deserialize;
use tokio_util::task::AbortOnDropHandle;

use super::Reporter;
use crate::outbound;

const DEADLINE: Duration = Duration::from_secs(10);
/// Room for a sample from each of several thousand nodes.
const MAX_ANSWER_BYTES: usize = 8 * 1024 * 1024;

#[derive(Clone)]
pub(crate) struct Prometheus {
    http: reqwest::Client,
    default_address: Option<String>,
}

pub(super) struct QueryRunner {
    prometheus: Prometheus,
    reporter: Reporter,
    latest: HashMap<u64, (Timestamp, AbortOnDropHandle<()>)>,
}

impl QueryRunner {
    pub(super) fn new(prometheus: &Prometheus, reporter: &Reporter) -> Self {
        Self { prometheus: prometheus.clone(), reporter: reporter.clone(), latest: HashMap::new() }
    }

    pub(super) fn follow(&mut self, queries: &[Query]) {
        self.latest.retain(|key, _| queries.iter().any(|query| query.key == *key));
        for query in queries {
            let last = self.latest.get(&query.key);
            let is_due = |tick: &Timestamp| {
                last.is_none_or(|(served, job)| tick > served && job.is_finished())
            };
            let Some(tick) = query.tick.filter(is_due) else { continue };
            let (prometheus, reporter, asked) =
                (self.prometheus.clone(), self.reporter.clone(), query.clone());
            let job = tokio::spawn(async move {
                let samples =
                    prometheus.samples(&asked).await.map_err(|error| format!("{error:#}").into());
                reporter
                    .send(Report::Reading { key: asked.key, reading: Reading { tick, samples } })
                    .ok();
            });
            self.latest.insert(query.key, (tick, AbortOnDropHandle::new(job)));
        }
    }
}

impl Prometheus {
    pub(crate) fn new(default_address: Option<String>) -> anyhow::Result<Self> {
        Ok(Self { http: outbound::client(DEADLINE)?, default_address })
    }

    async fn samples(&self, query: &Query) -> anyhow::Result<Vec<f64>> {
        let address = (query.address.as_ref().or(self.default_address.as_ref()))
            .context("it has no address, and the chart's analysis.prometheusURL is not set")?;
        // In the body, since the names of a whole fleet do not fit in a URL.
        let request = self.http.post(format!("{}/api/v1/query", address.trim_end_matches('/')));
        let mut response = request
            .form(&[("query", &query.promql)])
            .send()
            .await
            .map_err(reqwest::Error::without_url)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            body.extend(chunk);
            ensure!(body.len() <= MAX_ANSWER_BYTES, "the result is too large; aggregate it");
        }
        let Ok(answer) = serde_json::from_slice(&body) else {
            bail!("the server answered {}, and not as Prometheus does", response.status());
        };
        values(answer)
    }
}

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Answer {
    Success { data: Data },
    Error { error: String },
}

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
enum Data {
    Vector(Vec<Series>),
    Scalar(Sample),
    Matrix(serde::de::IgnoredAny),
    String(serde::de::IgnoredAny),
}

#[derive(Deserialize)]
struct Series {
    value: Sample,
}

type Sample = (f64, String);

fn values(answer: Answer) -> anyhow::Result<Vec<f64>> {
    let samples = match answer {
        Answer::Error { error } => bail!(error),
        Answer::Success { data: Data::Scalar(sample) } => vec![sample],
        Answer::Success { data: Data::Vector(series) } => {
            series.into_iter().map(|it| it.value).collect()
        }
        Answer::Success { .. } => bail!("the result is a range or a string, and must be numbers"),
    };
    Ok(samples.iter().map(|(_, value)| value.parse()).collect::<Result<_, _>>()?)
}
