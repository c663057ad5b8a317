//! Pure: the fleet as a grid, with a row or more for each zone.

use std::collections::BTreeMap;

use refit_planner::Standing;

use super::summary::ZonedNode;
use crate::text::{Line, Page, Tone};

/// Beyond about this many rows, a cell stands for several nodes.
const ROWS: usize = 8;
const NO_ZONE: &str = "no zone";

/// The colour, shape and name of a standing. The shapes differ, so the grid needs no colour.
fn symbol(standing: Standing) -> (Tone, &'static str, &'static str) {
    match standing {
        Standing::Updated => (Tone::Good, "●", "updated"),
        Standing::RolledBack => (Tone::Good, "◆", "rolled back"),
        Standing::RollingBack => (Tone::Warning, "◇", "to go back"),
        Standing::InFlight => (Tone::Busy, "◐", "in flight"),
        Standing::Waiting => (Tone::Faint, "○", "waiting"),
        Standing::Offline => (Tone::Warning, "?", "offline"),
        Standing::Failed => (Tone::Bad, "✗", "failed"),
        Standing::Unsupported => (Tone::Warning, "/", "unsupported"),
        Standing::Leaving => (Tone::Busy, "↓", "leaving"),
    }
}

type Tally = BTreeMap<Standing, usize>;

pub(super) fn render(nodes: &[ZonedNode], page: &mut Page) {
    let (mut zones, mut total) = (BTreeMap::<_, Tally>::new(), Tally::new());
    for ZonedNode { account, zone } in nodes {
        *zones.entry(zone.as_deref()).or_default().entry(account.standing).or_default() += 1;
        *total.entry(account.standing).or_default() += 1;
    }
    let has_zones = zones.keys().any(Option::is_some);
    let label = |zone: Option<&str>| match zone {
        _ if !has_zones => Line::from("  "),
        zone => {
            Line::from("  ") + Line::from(zone.unwrap_or(NO_ZONE)).cropped(page.width() / 3) + "  "
        }
    };
    let rows: Vec<_> = zones.into_iter().map(|(zone, tally)| (label(zone), tally)).collect();
    let indent = rows.iter().map(|(label, _)| label.width()).max().unwrap_or(0);
    let columns = page.width().saturating_sub(indent).max(1);
    let scale = nodes.len().div_ceil(columns * ROWS).max(1);
    // Round shapes are easier to count with a space between them, where there is room for one.
    let gap = usize::from(rows.iter().all(|(_, it)| it.values().sum::<usize>() * 2 <= columns));

    for (label, tally) in rows {
        // Rounding up keeps even one failure among thousands in sight.
        let cells: Vec<_> = (tally.into_iter())
            .flat_map(|(standing, nodes)| std::iter::repeat_n(standing, nodes.div_ceil(scale)))
            .collect();
        let mut label = Some(label);
        for row in cells.chunks(columns) {
            let runs = row.chunk_by(PartialEq::eq).map(|run| {
                let (tone, shape, _) = symbol(run[0]);
                tone.on(vec![shape; run.len()].join(&" ".repeat(gap)))
            });
            page.flow(label.take().unwrap_or_default().padded(indent), runs, gap);
        }
    }
    let legend = total.into_iter().map(|(standing, nodes)| {
        let (tone, shape, word) = symbol(standing);
        tone.on(shape) + format!(" {nodes} {word}")
    });
    let scale = (scale > 1).then(|| Tone::Faint.on(format!("(up to {scale} nodes a cell)")));
    page.line("");
    page.flow("  ".into(), legend.chain(scale), 3);
}
