//! How far each fact has come on its way to the log and the webhook. It does no I/O.

use std::collections::{HashMap, HashSet, VecDeque};

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    cursor::{Cursor, MAX_RUNS, Mark, Progress},
    fact::{Fact, fingerprint_of_task},
    record::Record,
};

/// How many facts are turned into records between two plans, since a receipt takes time to verify.
pub(super) const FACTS_AT_ONCE: usize = 512;
/// How many facts wait in memory for the webhook. The rest are derived again once there is room.
pub(super) const QUEUE: usize = 1024;
/// Facts that can be derived again fill only this much of the queue, which leaves room for the
/// fleeting ones.
const QUEUE_FOR_LASTING: usize = QUEUE / 4;
/// The ConfigMap holds 1 MiB, with the cursors.
const MAX_UNDELIVERED_BYTES: usize = 900 << 10;
const BATCH: usize = 64;

pub(super) struct Trail {
    has_webhook: bool,
    /// What earlier leaders have sent, until the first review has used it.
    inherited: Option<Vec<Progress>>,
    /// The state of each fact, by its fingerprint.
    entries: HashMap<u64, Entry>,
    reviews: u64,
    queue: VecDeque<Queued>,
}

struct Queued {
    /// `None` if an earlier leader has left the records, and their fact is gone.
    fingerprint: Option<u64>,
    records: Vec<Value>,
    /// A task is not deleted until its records are delivered, so they need not be stored with the
    /// cursor.
    is_of_a_task: bool,
}

struct Entry {
    mark: Mark,
    is_logged: bool,
    delivery: Delivery,
    is_reported: bool,
    /// The last review that saw the fact.
    review: u64,
    is_lasting: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Delivery {
    Due,
    Queued,
    Done,
}

#[derive(Default)]
pub(super) struct Review {
    pub(super) to_log: Vec<Record>,
    /// The nonces of the tasks that have newly reached every destination.
    pub(super) audited: Vec<String>,
    /// Whether there was more than one review takes on.
    pub(super) has_more: bool,
    /// Whether the stored [`Progress`] is worth writing again.
    pub(super) has_moved: bool,
    /// Whether a fact has left its object undelivered, so that only [`Progress`] can keep it.
    pub(super) is_urgent: bool,
    /// How many facts have yet to reach the webhook.
    pub(super) backlog: usize,
}

impl Trail {
    /// `earlier` are the tasks that are not yet in view, by fingerprint.
    pub(super) fn new(
        has_webhook: bool,
        inherited: Vec<Progress>,
        earlier: Vec<(u64, Mark)>,
    ) -> Self {
        let entry = |(key, mark)| (key, Entry::new(mark, true, has_webhook));
        let left = inherited.iter().flat_map(|it| &it.undelivered).filter(|_| has_webhook);
        let left = left.unique_by(|record| &record["id"]).map(|record| Queued {
            fingerprint: None,
            records: vec![record.clone()],
            is_of_a_task: false,
        });
        Self {
            has_webhook,
            queue: left.collect(),
            inherited: Some(inherited),
            entries: earlier.into_iter().map(entry).collect(),
            reviews: 0,
        }
    }

    /// `facts` gives all that are in view, and `deleted` has the nonces of the tasks that have gone
    /// since the last review. The caller must log [`Review::to_log`] before it does anything else.
    pub(super) fn review<'a, Facts: Iterator<Item = Fact<'a>>>(
        &mut self,
        facts: impl Fn() -> Facts,
        deleted: &[String],
        now: Timestamp,
    ) -> Review {
        if let Some(inherited) = self.inherited.take() {
            self.inherit(facts(), &inherited);
            self.recognize(facts(), now);
        }
        self.reviews += 1;
        let mut review = Review::default();
        let mut allowance = FACTS_AT_ONCE;
        for fact in facts() {
            let key = fact.fingerprint();
            let entry =
                self.entries.entry(key).or_insert_with(|| Entry::of(&fact, self.has_webhook));
            if std::mem::replace(&mut entry.review, self.reviews) == self.reviews {
                continue;
            }
            let room = if fact.is_fleeting() { QUEUE } else { QUEUE_FOR_LASTING };
            let may_queue = entry.delivery == Delivery::Due && self.queue.len() < room;
            let is_wanted = may_queue || !entry.is_logged;
            review.has_more |= is_wanted && allowance == 0;
            if is_wanted && allowance > 0 {
                allowance -= 1;
                let records = fact.records(now);
                if !std::mem::replace(&mut entry.is_logged, true) {
                    review.to_log.extend(records.iter().cloned());
                }
                if may_queue {
                    entry.delivery = Delivery::Queued;
                    let records = records.iter().map(|record| json!(record)).collect();
                    let (fingerprint, is_of_a_task) = (Some(key), fact.is_lasting());
                    self.queue.push_back(Queued { fingerprint, records, is_of_a_task });
                }
            }
            review.backlog += usize::from(entry.delivery == Delivery::Due);
            if let Some(nonce) = fact.task()
                && entry.is_logged
                && entry.delivery == Delivery::Done
                && !std::mem::replace(&mut entry.is_reported, true)
            {
                review.audited.push(nonce.into());
            }
        }
        review.backlog += self.queue.len();

        let known = self.entries.len();
        for nonce in deleted {
            self.entries.remove(&fingerprint_of_task(nonce));
        }
        self.entries.retain(|_, entry| {
            let stays = entry.is_lasting || entry.review == self.reviews;
            review.is_urgent |= !stays && entry.delivery == Delivery::Queued;
            stays
        });
        // A fact that is gone changes the checksum of its run. That matters only if runs have
        // several facts.
        let has_spoilt_a_run = self.entries.len() < known && known > MAX_RUNS;
        review.has_moved = has_spoilt_a_run || review.is_urgent || !review.to_log.is_empty();
        review
    }

    fn inherit<'a>(&mut self, facts: impl Iterator<Item = Fact<'a>>, inherited: &[Progress]) {
        self.entries.extend(facts.map(|it| (it.fingerprint(), Entry::of(&it, self.has_webhook))));
        let mut marks: Vec<_> = self.entries.values().map(|entry| entry.mark).collect();
        marks.sort_unstable();
        let logged: HashSet<_> = inherited.iter().flat_map(|it| it.log.covered(&marks)).collect();
        let sent: HashSet<_> = inherited.iter().flat_map(|it| it.webhook.covered(&marks)).collect();
        for entry in self.entries.values_mut() {
            entry.is_logged = logged.contains(&entry.mark);
            if sent.contains(&entry.mark) {
                entry.delivery = Delivery::Done;
            }
        }
    }

    /// Keeps a fact whose record an earlier leader has left from being queued a second time.
    fn recognize<'a>(&mut self, facts: impl Iterator<Item = Fact<'a>>, now: Timestamp) {
        let id = |it: &Queued| it.records[0]["id"].as_str().unwrap_or_default().to_owned();
        let mut left: HashMap<_, _> = self.queue.iter_mut().map(|it| (id(it), it)).collect();
        for fact in facts.filter(|it| !it.is_lasting()) {
            if left.is_empty() {
                return;
            }
            if let Some(queued) = left.remove(&fact.records(now)[0].id) {
                let key = *queued.fingerprint.insert(fact.fingerprint());
                self.entries.entry(key).and_modify(|it| it.delivery = Delivery::Queued);
            }
        }
    }

    /// The next records for the webhook, and how many facts they are of.
    pub(super) fn batch(&self) -> (Vec<Value>, usize) {
        let facts = self.queue.iter().take(BATCH);
        let records = facts.clone().flat_map(|it| &it.records);
        (records.cloned().collect(), facts.len())
    }

    /// The webhook has taken a batch of this many facts.
    pub(super) fn delivered(&mut self, facts: usize) {
        for key in self.queue.drain(..facts).filter_map(|it| it.fingerprint) {
            self.entries.entry(key).and_modify(|entry| entry.delivery = Delivery::Done);
        }
    }

    /// `None` before the first review.
    pub(super) fn progress(&self) -> Option<Progress> {
        let cursor = |is_sent: &dyn Fn(&Entry) -> bool| {
            Cursor::new(self.entries.values().filter(|it| is_sent(it)).map(|it| it.mark).collect())
        };
        let (waiting, mut bytes) = (self.queue.iter().filter(|it| !it.is_of_a_task), 0);
        let undelivered = waiting.flat_map(|it| &it.records);
        let undelivered = undelivered.take_while(|record| {
            bytes += record.to_string().len();
            bytes <= MAX_UNDELIVERED_BYTES
        });
        self.inherited.is_none().then(|| Progress {
            undelivered: undelivered.cloned().collect(),
            log: cursor(&|entry| entry.is_logged),
            webhook: cursor(&|entry| self.has_webhook && entry.delivery == Delivery::Done),
        })
    }
}

impl Entry {
    fn new(mark: Mark, is_lasting: bool, has_webhook: bool) -> Self {
        let delivery = if has_webhook { Delivery::Due } else { Delivery::Done };
        Self { mark, is_logged: false, delivery, is_reported: false, review: 0, is_lasting }
    }

    fn of(fact: &Fact, has_webhook: bool) -> Self {
        Self::new(fact.mark(), fact.is_lasting(), has_webhook)
    }
}
