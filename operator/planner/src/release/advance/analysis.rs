//! Prometheus queries during a bake. Only a fresh result within bounds passes.

use std::time::Duration;

use jiff::Timestamp;
use refit_api::{Analysis, Hold, HoldReason, expand};

use crate::release::{context::Context, member::Member, state::State};
use crate::{Query, Reading, hash::stable_hash, output::Output};

enum Bounds {
    Within,
    Outside(f64),
    Unknown(String),
}

fn key(cx: Context, state: &State, analysis: &Analysis) -> u64 {
    let (serial, step) = (state.ledger.serial, state.ledger.steps.passed);
    stable_hash(format!("{}/{serial}/{step}/{}", cx.release.uid(), serde_json::json!(analysis)))
}

fn readings<'a>(cx: Context<'a>, state: &State, analysis: &Analysis) -> &'a [Reading] {
    cx.fleet.reports.readings.get(&key(cx, state, analysis)).map_or(&[], Vec::as_slice)
}

fn judge(analysis: &Analysis, reading: &Reading) -> Bounds {
    let is_outside = |value: &&f64| {
        analysis.min.is_some_and(|min| **value < min)
            || analysis.max.is_some_and(|max| **value > max)
    };
    match &reading.samples {
        Err(error) => Bounds::Unknown(error.to_string()),
        Ok(samples) if let Some(value) = samples.iter().find(is_outside) => Bounds::Outside(*value),
        Ok(samples) if samples.is_empty() => Bounds::Unknown("the result is empty".into()),
        Ok(samples) if samples.iter().any(|it| it.is_nan()) => {
            Bounds::Unknown("the result is NaN".into())
        }
        Ok(_) => Bounds::Within,
    }
}

fn out_of_bounds(analysis: &Analysis, value: f64) -> String {
    let bound = match analysis.min.filter(|min| value < *min) {
        Some(min) => format!("below the minimum of {min}"),
        None => format!("above the maximum of {}", analysis.max.unwrap_or_default()),
    };
    format!("analysis {} gave {value}, {bound}", analysis.name)
}

/// Why the breaker should open, if an analysis has been out of bounds too often in a row.
pub(super) fn failure(cx: Context, state: &State, analyses: &[Analysis]) -> Option<String> {
    analyses.iter().find_map(|analysis| {
        let results = readings(cx, state, analysis).iter().rev().map(|it| judge(analysis, it));
        let known = results.filter(|it| !matches!(it, Bounds::Unknown(_)));
        let run: Vec<_> = known
            .map_while(|it| if let Bounds::Outside(value) = it { Some(value) } else { None })
            .collect();
        (run.len() >= analysis.failure_limit as usize).then(|| out_of_bounds(analysis, run[0]))
    })
}

/// Keeps the query running through a bake from `began` to `ends`, and gives the hold that its last
/// result calls for. After `ends`, the step is held until a result taken since then is within
/// bounds.
pub(super) fn watch(
    cx: Context,
    state: &State,
    analysis: &Analysis,
    members: &[Member],
    (began, ends): (Timestamp, Timestamp),
    output: &mut Output,
) -> Option<Hold> {
    let timers = cx.timers;
    let origin = if timers.now >= ends { ends } else { began };
    let interval = analysis.interval.duration();
    let ticks = timers.now.duration_since(origin).unsigned_abs().as_millis() / interval.as_millis();
    let tick = origin + Duration::from_millis((ticks * interval.as_millis()) as u64);
    timers.passed(tick, interval);
    output.plan.queries.push(Query {
        key: key(cx, state, analysis),
        tick: Some(tick).filter(|tick| *tick > began || *tick >= ends),
        address: analysis.address.clone(),
        promql: expand(&analysis.query, |name| pattern(name, state, members)),
    });

    let last = readings(cx, state, analysis).last();
    let message = match last.map(|reading| judge(analysis, reading)) {
        Some(Bounds::Outside(value)) => out_of_bounds(analysis, value),
        Some(Bounds::Unknown(why)) => format!("analysis {} has no verdict: {why}", analysis.name),
        _ if timers.now < ends || last.is_some_and(|reading| reading.tick >= ends) => return None,
        _ => {
            let message = format!("waiting for the last result of analysis {}", analysis.name);
            return Some(Hold::new(HoldReason::Baking, message));
        }
    };
    Some(Hold::new(HoldReason::Analysis, message))
}

fn pattern(variable: &str, state: &State, members: &[Member]) -> Option<String> {
    let (which @ ("UPDATED" | "OTHER"), what @ ("NODES" | "IPS")) = variable.split_once('_')?
    else {
        return None;
    };
    let words = (members.iter())
        .filter(|it| it.is_eligible() && it.has(state.revision()) == (which == "UPDATED"))
        .filter_map(|it| match what {
            "NODES" => Some(it.node.name.to_string()),
            _ => Some(it.node.node.ip?.to_string()),
        });
    Some(any_of(words))
}

/// Names and addresses have only dots to escape, and `[.]` needs no backslash in any quoting.
fn any_of(words: impl Iterator<Item = String>) -> String {
    let mut words: Vec<_> = words.map(|word| word.replace('.', "[.]")).collect();
    words.sort();
    // An empty alternative would match every series that lacks the label.
    if words.is_empty() { "(?:a^)".into() } else { format!("(?:{})", words.join("|")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_addresses_match_only_themselves() {
        let words = ["node-1.example", "fd00::1", "10.0.0.1"].into_iter().map(String::from);
        assert_eq!(any_of(words), "(?:10[.]0[.]0[.]1|fd00::1|node-1[.]example)");
    }
}
