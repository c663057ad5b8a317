//! Counts the situations that runs reach, since a check proves nothing about one that none does.

use std::{collections::BTreeMap, fmt, ops::AddAssign};

macro_rules! situations {
    ($($name:ident),+ $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Situation { $($name),+ }

        const SITUATIONS: &[Situation] = &[$(Situation::$name),+];
    };
}

situations![
    Event,
    Plan,
    Heartbeat,
    Install,
    Removal,
    Drain,
    Reboot,
    SharedReboot,
    ChangeOfVariant,
    Promotion,
    RevertedSpec,
    RollbackCommand,
    FullBudget,
    RollbackUnderNewSpec,
    WokenTask,
    OpenBreaker,
    Rollback,
    SilentNode,
    Eviction,
    RevertByBulletin,
    ForwardedWord,
    CrashMidTask,
    FailoverMidTask,
    StaleList,
    FencedWrite,
    LostClaim,
    Conflict,
    LostReply,
    LateWrite,
    ClockJump,
];

#[derive(Default)]
pub struct Tally(BTreeMap<Situation, u64>);

impl Tally {
    pub(crate) fn count(&mut self, situation: Situation) {
        self.count_if(true, situation);
    }

    pub(crate) fn count_if(&mut self, is_reached: bool, situation: Situation) {
        if is_reached {
            *self.0.entry(situation).or_default() += 1;
        }
    }

    /// Whether every situation was reached.
    pub fn is_complete(&self) -> bool {
        self.0.len() == SITUATIONS.len()
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        for (situation, count) in other.0 {
            *self.0.entry(situation).or_default() += count;
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        SITUATIONS
            .iter()
            .try_for_each(|it| writeln!(f, "{:>12} {it:?}", self.0.get(it).unwrap_or(&0)))
    }
}
