//! What tells one run from another.

/// One run.
#[derive(Clone, Copy, Default)]
pub struct Scenario {
    pub seed: u64,
    pub sabotage: Option<Sabotage>,
    /// Whether to keep a line for everything that happens. It changes nothing else.
    pub is_traced: bool,
}

/// A safeguard to take away, which shows that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    /// The API server stores a claim even if the operator withdrew the task first.
    UnconditionalClaims,
    /// The API server takes orders from a leader of any epoch.
    IgnoredEpochs,
    /// The planner is shown a larger budget than the user wrote.
    InflatedBudget,
}
