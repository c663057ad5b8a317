//! Backoff for each object whose write failed, so that it neither spins nor holds up the others.

use std::{collections::HashMap, time::Duration};

use refit_api::Message;
use refit_planner::Key;
use tokio::time::Instant;

const FIRST: Duration = Duration::from_millis(250);
const LONGEST: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Penalties(HashMap<Key, Penalty>);

struct Penalty {
    length: Duration,
    until: Instant,
    refusal: Option<Message>,
}

impl Penalties {
    pub(crate) fn impose(&mut self, key: Key, now: Instant, refusal: Option<Message>) {
        let length = self.0.get(&key).map_or(FIRST, |last| (last.length * 2).min(LONGEST));
        self.0.insert(key, Penalty { length, until: now + length, refusal });
    }

    /// The object has changed, so the write that failed is no longer the one that would be sent.
    pub(crate) fn lift(&mut self, key: &Key) {
        self.0.remove(key);
    }

    /// When the object may be written again, if that is not yet.
    pub(crate) fn until(&self, key: &Key, now: Instant) -> Option<Instant> {
        self.0.get(key).map(|penalty| penalty.until).filter(|until| *until > now)
    }

    pub(crate) fn is_repeat(&self, key: &Key) -> bool {
        self.0.contains_key(key)
    }

    /// What the API server said, if the last write failed for a cause that will not pass by itself.
    pub(crate) fn refusal(&self, key: &Key) -> Option<&Message> {
        self.0.get(key)?.refusal.as_ref()
    }

    /// Forgets the objects that no plan has come back to.
    pub(crate) fn prune(&mut self, now: Instant) {
        self.0.retain(|_, penalty| now < penalty.until + LONGEST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use refit_planner::Kind;

    #[test]
    fn a_failing_object_waits_longer_each_time_until_it_changes() {
        let (key, now) = (Key(Kind::Task, "a".into()), Instant::now());
        let mut penalties = Penalties::default();
        let waits = [(); 9].map(|()| {
            penalties.impose(key.clone(), now, None);
            (penalties.until(&key, now).unwrap() - now).as_millis()
        });
        assert_eq!(waits, [250, 500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000]);
        assert_eq!(penalties.until(&Key(Kind::Task, "b".into()), now), None);
        penalties.lift(&key);
        assert_eq!(penalties.until(&key, now), None);
    }
}
