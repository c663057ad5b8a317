//! Pure: renders a [`Summary`] as text.

use std::time::Duration;

use refit_api::{HoldReason, NodeCounts, Phase, Unchecked};

use super::{grid, summary::Summary};
use crate::{
    output::Report,
    plan::describe_step,
    text::{Line, Page, Tone, count, short_duration, some_of},
};

const CAUSES_SHOWN: usize = 5;
const NODES_SHOWN: usize = 5;
/// A long message is cut to its first line, which is the cause, and this many last lines of output.
const LAST_LINES: usize = 3;
const LABEL_WIDTH: usize = 10;

impl Report for Summary {
    fn render(&self, page: &mut Page) {
        let title = format!("{} {}", self.name, self.version.as_deref().unwrap_or_default());
        let phase = self.phase.map(|phase| tone(phase).on(phase));
        page.flow(Line::default(), [Tone::Strong.on(title.trim())].into_iter().chain(phase), 2);
        page.paragraph("", self.message.lines().next().unwrap_or_default());
        page.line("");
        self.facts(page);
        if self.phase != Some(Phase::Invalid) && self.phase != Some(Phase::Removing) {
            page.heading("Steps");
            self.steps(page);
        }
        if self.nodes.as_ref().is_none_or(|nodes| !nodes.is_empty()) {
            page.heading("Nodes");
            match &self.nodes {
                Some(nodes) => grid::render(nodes, page),
                None => self.counts(page),
            }
        }
        if !self.failures.is_empty() {
            page.heading("Failures");
            self.failures(page);
        }
    }
}

impl Summary {
    fn facts(&self, page: &mut Page) {
        let label = |name: &str| Line::from(name).padded(LABEL_WIDTH);
        let NodeCounts { updated, targeted, rolled_back, rolling_back, .. } = self.counts;
        let is_going_back = matches!(self.phase, Some(Phase::RollingBack | Phase::RolledBack));
        let (name, done, all) = match is_going_back || rolled_back > 0 {
            true if self.stable_revision.is_none() => {
                ("Removed", rolled_back, rolled_back + rolling_back)
            }
            true => ("Back", rolled_back, rolled_back + rolling_back),
            false => ("Updated", updated, targeted),
        };
        let version = self.stable_version.as_ref().filter(|_| name == "Back");
        let share =
            format!(" {done}/{all}{}", version.map(|it| format!(" on {it}")).unwrap_or_default());
        let cells = page.width().saturating_sub(LABEL_WIDTH + share.len()).min(40);
        page.line(label(name) + Line::bar(Tone::Good, done as usize, all as usize, cells) + share);
        if let Some(revision) = &self.revision {
            let stable = match &self.stable_revision {
                Some(stable) if stable == revision => "(stable)".into(),
                Some(stable) => format!("(stable: {stable})"),
                None => "(none is stable yet)".into(),
            };
            page.flow(label("Revision"), [Tone::Plain.on(revision), Tone::Faint.on(stable)], 1);
        }
        page.line(match self.breaker.reason.filter(|_| self.breaker.is_open()) {
            Some(reason) => label("Breaker") + Tone::Bad.on(format!("Open: {reason}")),
            None => label("Breaker") + "Closed",
        });
        for warning in &self.warnings {
            page.paragraph(Tone::Warning.on("Warning").padded(LABEL_WIDTH), warning);
        }
        for Unchecked { check, node, message } in &self.unchecked {
            page.paragraph(
                Tone::Faint.on("Unchecked").padded(LABEL_WIDTH),
                &format!("{check} on {node}: {message}"),
            );
        }
        let Some(hold) = &self.hold else { return };
        let countdown = match self.time_left() {
            Some(left) => format!(", {} left", short_duration(left)),
            None => String::new(),
        };
        // Leave the hold's message out if the headline includes it.
        let more = Some(&hold.message).filter(|it| !self.message.contains(&***it));
        let more = more.map(|message| format!(": {message}")).unwrap_or_default();
        page.paragraph(label("Hold"), &format!("{}{countdown}{more}", hold.reason));
    }

    fn counts(&self, page: &mut Page) {
        let NodeCounts { updated, in_flight, queued, unsupported, .. } = self.counts;
        let counts = format!(
            "{updated} updated, {in_flight} in flight, {queued} offline or queued, {unsupported} unsupported"
        );
        page.paragraph("  ", &counts);
        page.paragraph("  ", "--all-nodes shows them by zone and step");
    }

    /// Rounded up, so that it shows 0s only when the time is up.
    fn time_left(&self) -> Option<Duration> {
        let left = self.hold.as_ref()?.until?.duration_since(self.now);
        Some(Duration::from_secs(left.as_secs_f64().max(0.0).ceil() as u64))
    }

    fn steps(&self, page: &mut Page) {
        let steps: Vec<_> = self.steps.iter().map(Some).chain([None]).collect();
        let widest = steps.iter().map(|step| describe_step(*step).len()).max().unwrap_or(0);
        for (number, step) in (1..).zip(steps) {
            let nodes = self.nodes.iter().flatten();
            let ahead = nodes.filter(|it| it.account.step == Some(number)).count();
            let is_baking = self.hold.as_ref().is_some_and(|it| it.reason == HoldReason::Baking);
            let bake = step.zip(self.time_left()).filter(|_| is_baking);
            let to_go = || if ahead > 0 { count(ahead, "node") + " to go" } else { String::new() };
            let (mark, state) = match bake {
                _ if let Some(why) = self.skipped_steps.get(&number) => {
                    (Tone::Faint.on("–"), Tone::Faint.on(format!("skipped: {why}")))
                }
                _ if number < self.step => (Tone::Good.on("✔"), Line::default()),
                _ if number > self.step => (Tone::Faint.on("·"), Tone::Faint.on(to_go())),
                _ if self.breaker.is_open() => (Tone::Bad.on("✗"), Tone::Bad.on("stopped here")),
                Some((step, left)) => {
                    let whole = step.bake.duration().as_secs() as usize;
                    let baked = whole.saturating_sub(left.as_secs() as usize);
                    let bar = Line::bar(Tone::Busy, baked, whole, 12);
                    (Tone::Busy.on("▶"), bar + format!(" {} left", short_duration(left)))
                }
                None => (Tone::Busy.on("▶"), to_go().into()),
            };
            let label = Line::from("  ") + mark + format!(" {number:<2} ");
            let room = page.width().saturating_sub(label.width());
            let what = Line::from(describe_step(step)).padded(widest.min(room));
            page.flow(label, [what, state].into_iter().filter(|it| it.width() > 0), 2);
        }
    }

    fn failures(&self, page: &mut Page) {
        for cause in self.failures.iter().take(CAUSES_SHOWN) {
            let label = Line::from("  ") + Tone::Bad.on(count(cause.nodes.len(), "node")) + ": ";
            page.paragraph(label, &some_of(&cause.nodes, NODES_SHOWN));
            let mut lines: Vec<_> = cause.message.lines().collect();
            if lines.len() > 1 + LAST_LINES {
                lines.splice(1..lines.len() - LAST_LINES, ["…"]);
            }
            page.paragraph("    ", &lines.join("\n"));
        }
        if let Some(more @ 1..) = self.failures.len().checked_sub(CAUSES_SHOWN) {
            page.paragraph(
                "  ",
                &format!("and {}; -o yaml has them all", count(more, "more cause")),
            );
        }
    }
}

pub(super) fn tone(phase: Phase) -> Tone {
    match phase {
        Phase::Healthy => Tone::Good,
        Phase::Progressing | Phase::Removing => Tone::Busy,
        Phase::Paused | Phase::Degraded | Phase::NoTargets | Phase::RollingBack => Tone::Warning,
        Phase::Halted | Phase::RolledBack | Phase::Invalid => Tone::Bad,
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use refit_planner::{NodeAccount, Standing};
    use serde_json::json;

    use super::*;
    use crate::status::summary::tests::{condition, explanation, release};

    /// The second step bakes. The last node has failed, and all but the first two wait.
    fn baking(nodes: usize, failure: &str) -> Summary {
        let status = json!({
            "phase": "Progressing",
            "step": 2,
            "stableRevision": "motd-1",
            "nodes": {"targeted": nodes, "updated": 2, "inFlight": 0, "queued": 0, "failed": 1, "unsupported": 0},
            "hold": {"reason": "Baking", "message": "step 2 bakes", "until": "1970-01-01T00:00:45Z"},
            "conditions": [condition("Ready", "False", "2 updated; step 2 bakes")],
        });
        let account = |i| {
            let (standing, step) = match i {
                0 | 1 => (Standing::Updated, None),
                _ if i == nodes - 1 => (Standing::Failed, None),
                _ => (Standing::Waiting, Some(3)),
            };
            let (node, reason) = (format!("n{i}").into(), failure.into());
            NodeAccount { node, standing, step, version: None, reason, remedy: None, failure: None }
        };
        let explanation = explanation("motd-2", (0..nodes).map(account).collect());
        let zone = |node: &refit_api::NodeName| {
            Some(if node.ends_with(['0', '2', '4']) { "east" } else { "west" }.into())
        };
        Summary::of(&release(json!({}), status), explanation, zone, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn a_bake_is_shown_with_its_countdown_and_the_fleet_by_zone() {
        let expected = "\
motd 2  Progressing
2 updated; step 2 bakes

Updated   █████████████░░░░░░░░░░░░░░░░░░░░░░░░░░░ 2/6
Revision  motd-2 (stable: motd-1)
Breaker   Closed
Hold      Baking, 45s left

Steps
  ✔ 1  1 node per platform, bake 1m
  ▶ 2  10%, bake 1m                  ███░░░░░░░░░ 45s left
  · 3  50%, bake 1m                  3 nodes to go
  · 4  the rest

Nodes
  east  ● ○ ○
  west  ● ○ ✗

  ● 2 updated   ○ 3 waiting   ✗ 1 failed

Failures
  1 node: n5
    Unhealthy: \\u{1b}[2Jgone
";
        let summary = baking(6, "Unhealthy: \x1b[2Jgone");
        assert_eq!(Page::of(&summary, None).finish(false), expected);
    }

    #[test]
    fn five_thousand_nodes_fit_any_terminal_and_one_failure_still_shows() {
        for width in [40, 80, 200] {
            let shown = Page::of(&baking(5000, "Unhealthy"), Some(width)).finish(false);
            assert!(shown.lines().all(|line| line.chars().count() <= width), "{shown}");
            assert!(shown.lines().count() < 40 && shown.contains("✗\n"), "{shown}");
        }
    }
}
