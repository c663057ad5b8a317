//! The stages of one release's round, in their order.

use super::report::{self, ReleaseReport};
use super::{advance, context::Context, intake, schedule};
use crate::{Action, Release, output::Output, round::Round};

pub(crate) fn plan<'a>(round: &'a Round<'a>, release: &'a Release, output: &mut Output<'a>) {
    if release.is_unreadable || release.is_deleted() && !release.has_finalizer() {
        return;
    }
    if release.desired.is_ok() && !release.has_finalizer() {
        return output.push(Action::AddFinalizer { release: release.name.clone() });
    }
    let cx = Context::new(round, release);
    let report = decide(cx, output);
    report::publish(cx, report, output);
}

pub(super) fn decide<'a>(cx: Context<'a>, output: &mut Output<'a>) -> ReleaseReport<'a> {
    let intake = intake::run(cx, output);
    let mut progress = advance::run(cx, intake, output);
    let schedule = schedule::run(cx, &mut progress, output);
    report::run(cx, progress, schedule)
}

/// Like [`decide`], but it does not judge the revision, since that needs all of the nodes.
pub(super) fn as_reported(cx: Context<'_>) -> ReleaseReport<'_> {
    let output = &mut Output::default();
    let mut progress = advance::as_reported(cx, intake::run(cx, output));
    let schedule = schedule::run(cx, &mut progress, output);
    report::run(cx, progress, schedule)
}
