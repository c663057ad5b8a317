//! Who holds which artifacts, and how many nodes each is serving.
//!
//! Nothing is stored for this. A node holds what it has installed or has fetched for a task, and its
//! load is the downloads that name it first.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use itertools::Itertools;
use jiff::Timestamp;
use refit_api::{
    Content, Digest, MAX_HOLDERS, NodeClass, Peer, RevisionName, Staging, Supply, Ticket,
};

use crate::observe::{NodeView, TaskStage, has_fetched};
use crate::{hash::memory_hash, round::Round};

/// How many downloads may name one holder first.
const LOAD_LIMIT: usize = 4;
/// Nodes do not report the end of staging, so it counts as a holder's load for this long.
const STAGING_TIME: Duration = Duration::from_secs(10);
const TICKET_LIFE: Duration = Duration::from_hours(24);
/// How long a zone waits for its first copy, before a second node may fetch one too.
const SLOW_CROSSING: Duration = Duration::from_secs(30);

/// A digest, in a zone.
type Place<'a> = (Option<&'a str>, &'a Digest);

#[derive(Default)]
pub(crate) struct Holders<'a> {
    by_digest: BTreeMap<&'a Digest, Vec<Holder<'a>>>,
    /// The revisions for which those nodes fetched each digest.
    pub(crate) fetched_for: BTreeMap<&'a Digest, BTreeSet<&'a RevisionName>>,
    /// The nodes that were told to stage a digest over [`STAGING_TIME`] ago, and so most likely
    /// hold it.
    staged: BTreeMap<Place<'a>, Vec<Holder<'a>>>,
    /// How many downloads each node is serving, by the node's index.
    load: Vec<usize>,
    /// How much of each zone's uplink is in use. A download from outside the zone takes
    /// [`WHOLE_UPLINK`], or half of it once it is slow.
    crossings: BTreeMap<Place<'a>, u32>,
    /// Where a booking has been refused. Loads only rise in a round, so later ones are refused
    /// without a search.
    busy: BTreeSet<Place<'a>>,
}

/// A node that holds a digest. What it is ranked by is copied here, since every booking ranks every
/// holder.
#[derive(Clone, Copy)]
struct Holder<'a> {
    node: &'a NodeView<'a>,
    index: usize,
    /// A hash of the zone's name.
    zone: u64,
    is_edge: bool,
    seed: u64,
}

impl<'a> Holder<'a> {
    fn of(node: &'a NodeView<'a>) -> Self {
        let (zone, is_edge) =
            (memory_hash(node.node.zone()), node.class() == Some(NodeClass::Edge));
        Self { node, index: node.index, zone, is_edge, seed: node.node.seed }
    }
}

const WHOLE_UPLINK: u32 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urgency {
    Install,
    /// It waits for no holder to be free.
    Rollback,
    /// It may try nodes that only probably hold the digest, since a failure costs nothing.
    Staging,
}

/// The download must wait for a holder to be free, or for the zone's first copy.
pub(crate) struct HoldersBusy;

/// What a node must download for `content`.
pub(crate) fn digests<'a>(content: &'a Content, node: &NodeView) -> Vec<&'a Digest> {
    BTreeSet::from_iter(builds(content, node)).into_iter().collect()
}

fn builds<'a>(content: &'a Content, node: &NodeView) -> impl Iterator<Item = &'a Digest> {
    content.artifacts.iter().filter_map(|it| it.digest_for(node.system()?.arch))
}

impl<'a> Holders<'a> {
    pub(crate) fn new(round: &Round<'a>) -> Self {
        let mut all = Self { load: vec![0; round.nodes.len()], ..Self::default() };
        let statuses = round.nodes.values().filter_map(NodeView::status);
        let bad_holders: BTreeSet<_> =
            statuses.flat_map(|it| &it.bad_holders).map(|it| (&it.node, &it.digest)).collect();
        let first_holder = |it: &Supply| round.nodes.get(&*it.holders.first()?.name);
        for node in round.nodes.values().filter(|node| node.is_online()) {
            let (task, candidate) = (node.active_task(), Holder::of(node));
            let installed =
                node.status().into_iter().flat_map(|it| &it.plugins).flat_map(|plugin| {
                    let content = round.fleet.content_of(plugin).into_iter();
                    content.flat_map(|it| builds(it, node)).map(|digest| (digest, &plugin.revision))
                });
            let fetched = task.filter(|it| has_fetched(it)).into_iter().flat_map(|task| {
                task.spec.mirrors.iter().filter_map(|it| Some((&it.digest, task.revision()?)))
            });
            let held = installed.chain(fetched);
            for (digest, revision) in held.filter(|it| !bad_holders.contains(&(node.name, it.0))) {
                all.fetched_for.entry(digest).or_default().insert(revision);
                let holders = all.by_digest.entry(digest).or_default();
                if holders.last().is_none_or(|last| last.index != node.index) {
                    holders.push(candidate);
                }
            }

            let fetching =
                task.filter(|task| node.stage(task) == TaskStage::Offered && !has_fetched(task));
            if let Some(dispatch) = fetching.and_then(|task| node.dispatch_of(task))
                && let Some(supply) = &dispatch.supply
            {
                let is_slow = round.timers.passed(dispatch.issued_at, SLOW_CROSSING);
                all.count(node, first_holder(supply), &supply.ticket.digests, is_slow);
            }
            for Staging { issued_at, supply, .. } in
                node.capability.iter().flat_map(|it| &it.spec.staging)
            {
                if !round.timers.passed(*issued_at, STAGING_TIME) {
                    all.count(node, first_holder(supply), &supply.ticket.digests, false);
                    continue;
                }
                for digest in &supply.ticket.digests {
                    all.staged.entry((node.node.zone(), digest)).or_default().push(candidate);
                }
            }
        }
        all
    }

    fn count(
        &mut self,
        node: &NodeView<'a>,
        holder: Option<&NodeView<'a>>,
        digests: impl IntoIterator<Item = &'a Digest>,
        is_slow: bool,
    ) {
        if let Some(holder) = holder {
            self.load[holder.index] += 1;
        }
        let zone = node.node.zone();
        for digest in digests.into_iter().filter(|_| holder.is_none_or(|it| it.node.zone() != zone))
        {
            *self.crossings.entry((zone, digest)).or_default() += WHOLE_UPLINK - u32::from(is_slow);
        }
    }

    /// The nearest and least loaded first.
    fn best(&self, node: &NodeView, among: Option<&Vec<Holder<'a>>>) -> Vec<&'a NodeView<'a>> {
        let zone = memory_hash(node.node.zone());
        // An edge node's uplink is thin, so it serves other zones only as a last resort.
        let rank = |it: &&Holder| {
            let is_far = it.zone != zone;
            (is_far, is_far && it.is_edge, self.load[it.index], it.seed ^ node.node.seed)
        };
        among.into_iter().flatten().k_smallest_by_key(MAX_HOLDERS, rank).map(|it| it.node).collect()
    }

    /// Books a download, and gives its holders. Only one node at a time fetches from outside its
    /// zone, and the others then fetch from that node. `None` if there is nothing to fetch. The
    /// `unseen` digests have never been fetched from their URLs, so they get no holder.
    pub(crate) fn book(
        &mut self,
        node: &NodeView<'a>,
        (wanted, unseen): (&[&'a Digest], &[&Digest]),
        urgency: Urgency,
        now: Timestamp,
    ) -> Result<Option<Supply>, HoldersBusy> {
        let holders_of =
            |digest: &Digest| self.by_digest.get(digest).filter(|_| !unseen.contains(&digest));
        let is_held = |digest: &Digest| {
            holders_of(digest)
                .is_some_and(|all| all.binary_search_by_key(&node.index, |it| it.index).is_ok())
        };
        let missing: Vec<_> = wanted.iter().copied().filter(|digest| !is_held(digest)).collect();
        // Its own staging is counted already, and must not keep the node waiting.
        if let Some(staging) = node.capability.iter().flat_map(|it| &it.spec.staging).find(|it| {
            now < it.issued_at + STAGING_TIME && it.supply.ticket.digests.iter().eq(missing.clone())
        }) {
            return Ok(Some(staging.supply.clone()));
        }
        // A node that holds the rarest digest most likely holds the others too.
        let Some(rarest) = missing.iter().copied().min_by_key(|it| holders_of(it).map(Vec::len))
        else {
            return Ok(None);
        };
        let (place @ (zone, _), may_wait) =
            ((node.node.zone(), rarest), urgency != Urgency::Rollback);
        if may_wait && self.busy.contains(&place) {
            return Err(HoldersBusy);
        }

        let mut holders = self.best(node, holders_of(rarest));
        let is_far = |holder: Option<&NodeView>| holder.is_none_or(|it| it.node.zone() != zone);
        if urgency == Urgency::Staging && is_far(holders.first().copied()) {
            let likely = self.best(node, self.staged.get(&place));
            holders = likely.into_iter().take(1).chain(holders).take(MAX_HOLDERS).collect();
        }
        let first = holders.first().copied();
        let is_uplink_taken =
            self.crossings.get(&place).is_some_and(|taken| *taken >= WHOLE_UPLINK);
        if may_wait
            && (first.is_some_and(|it| self.load[it.index] >= LOAD_LIMIT)
                || is_far(first) && is_uplink_taken)
        {
            self.busy.insert(place);
            return Err(HoldersBusy);
        }
        self.count(node, first, missing.iter().copied(), false);
        let ticket = Ticket {
            public_key: node.status().and_then(|it| it.public_key.clone()).unwrap_or_default(),
            digests: missing.into_iter().cloned().collect(),
            expires_at: now + TICKET_LIFE,
            signature: String::new(),
        };
        Ok(Some(Supply { holders: holders.into_iter().filter_map(address_of).collect(), ticket }))
    }
}

fn address_of(holder: &NodeView) -> Option<Peer> {
    let status = holder.status()?;
    let (address, public_key) = status.address.clone().zip(status.public_key.clone())?;
    Some(Peer { name: holder.name.clone(), address, public_key, roles: Vec::new() })
}
