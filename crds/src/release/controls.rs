//! The annotations that steer a rollout, and the operator's answers to them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Labels, Message, PAUSED_ANNOTATION, is_default};

const MAX_LENGTH: usize = 256;

/// The operator applies them in this order, so an abort or a rollback overrides the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Control {
    Retry,
    Promote,
    Abort,
    Rollback,
}

impl Control {
    pub const ALL: [Self; 4] = [Self::Retry, Self::Promote, Self::Abort, Self::Rollback];

    pub fn annotation(self) -> &'static str {
        match self {
            Self::Retry => Controls::RETRY,
            Self::Promote => Controls::PROMOTE,
            Self::Abort => Controls::ABORT,
            Self::Rollback => Controls::ROLLBACK,
        }
    }

    /// Its command of `kubectl refit`.
    pub fn verb(self) -> &'static str {
        self.annotation().trim_start_matches("refit.dev/")
    }
}

/// The control annotations. A value is `<revision>` or `<revision>/<anything>`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Controls {
    /// refit.dev/retry, which closes the breaker and tries failed nodes again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_LENGTH))]
    pub retry: Option<String>,
    /// refit.dev/promote, which gives the approval that the release waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_LENGTH))]
    pub promote: Option<String>,
    /// refit.dev/abort, which rejects a revision that is not yet stable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_LENGTH))]
    pub abort: Option<String>,
    /// refit.dev/rollback, which returns to an earlier good revision. To choose it, write
    /// `<revision>:<earlier revision>`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_LENGTH))]
    pub rollback: Option<String>,
    /// Whether refit.dev/paused is there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paused: bool,
}

impl Controls {
    pub const RETRY: &str = "refit.dev/retry";
    pub const PROMOTE: &str = "refit.dev/promote";
    pub const ABORT: &str = "refit.dev/abort";
    pub const ROLLBACK: &str = "refit.dev/rollback";

    pub fn from_annotations(annotations: &Labels) -> Self {
        let read = |key| Some(annotations.get(key)?.trim().chars().take(MAX_LENGTH).collect());
        Self {
            retry: read(Self::RETRY),
            promote: read(Self::PROMOTE),
            abort: read(Self::ABORT),
            rollback: read(Self::ROLLBACK),
            paused: annotations.contains_key(PAUSED_ANNOTATION),
        }
    }

    pub fn get(&self, control: Control) -> Option<&str> {
        match control {
            Control::Retry => &self.retry,
            Control::Promote => &self.promote,
            Control::Abort => &self.abort,
            Control::Rollback => &self.rollback,
        }
        .as_deref()
    }

    pub fn set(&mut self, control: Control, value: &str) {
        *match control {
            Control::Retry => &mut self.retry,
            Control::Promote => &mut self.promote,
            Control::Abort => &mut self.abort,
            Control::Rollback => &mut self.rollback,
        } = Some(value.into());
    }

    /// The revision that a value is for, and the one that it asks to return to.
    pub fn parse(value: &str) -> (&str, Option<&str>) {
        let subject = value.split('/').next().unwrap_or_default();
        subject.split_once(':').map_or((subject, None), |(from, to)| (from, Some(to)))
    }

    /// A value for `subject` that differs from the one that the annotation has.
    pub fn next_value(used: Option<&str>, subject: &str) -> String {
        let Some(used) = used.filter(|used| used.split('/').next() == Some(subject)) else {
            return subject.into();
        };
        let count = used.rsplit('/').next().and_then(|count| count.parse::<u32>().ok());
        format!("{subject}/{}", count.unwrap_or(1).wrapping_add(1))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ControlResult {
    /// The control.
    pub control: Control,
    /// The annotation's value.
    #[schemars(length(max = MAX_LENGTH))]
    pub value: String,
    /// Whether it did anything.
    pub accepted: bool,
    /// What it did, or why it did nothing.
    pub message: Message,
}
