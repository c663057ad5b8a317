//! Where a rollout stands. This stage fills it in, and the later ones read it.

use refit_api::Hold;

use super::{evidence::Finding, quota::Quota};
use crate::release::{intake::Intake, member::Member, state::State};

pub(crate) struct Progress<'a> {
    pub(crate) state: State,
    pub(crate) intake: Intake<'a>,
    /// In the order of the rollout.
    pub(crate) members: Vec<Member<'a>>,
    pub(crate) findings: Vec<Finding>,
    pub(crate) holds: Vec<Hold>,
    /// The quota of the current step, if there is one.
    pub(crate) quota: Option<Quota>,
}
