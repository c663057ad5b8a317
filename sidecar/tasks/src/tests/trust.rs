//! Forged, replayed and repeated dispatches, receipts that are not the node's, and secrets.

use refit_api::{Access, Digest, Flaw, NodeCapability, Operation, Reason, Secrets, TaskPhase};
use refit_protocol::{NodeKey, seal};

use super::{
    NOTHING,
    server::{change, task_spec},
    task::{INSTALL, dispatched},
    world::*,
};
use crate::{Request, answer::MAX_ANSWERS};

const REJECTION: [&str; 1] = ["status [] after none"];

fn flaws(world: &World) -> Vec<Flaw> {
    world.api.status().rejections.iter().map(|rejection| rejection.flaw).collect()
}

#[test]
fn a_flawed_dispatch_is_reported_once_and_the_genuine_one_still_runs() {
    type Forge = fn(&mut World);
    let forgeries: [(Flaw, Forge); 3] = [
        (Flaw::BadSignature, |world| world.api.forge("t1")),
        (Flaw::BadNonce, |world| world.api.put_in_inbox_with("t1", |it| it.nonce = "other".into())),
        (Flaw::BadHash, |world| {
            world.api.put_in_inbox_with("t1", |it| it.payload_hash = Digest::sha256(b""))
        }),
    ];
    for (flaw, forge) in forgeries {
        let mut world = World::registered();
        world.api.create("t1", change("motd", Some("1")));
        world.wait(5);
        forge(&mut world);
        assert_eq!(world.wait(60), REJECTION);
        world.restart();
        world.settle();
        assert_eq!(flaws(&world), [flaw]);
        world.api.put_in_inbox("t1");
        assert_eq!(world.settle(), INSTALL);
    }
}

#[test]
fn a_claim_that_someone_else_wrote_is_no_way_around_the_signature() {
    let mut world = World::registered();
    world.api.create("t1", change("motd", Some("1")));
    world.api.set_phase("t1", TaskPhase::Running);
    world.api.forge("t1");
    assert_eq!(world.wait(60), REJECTION);
}

#[test]
fn a_claimed_task_outlives_the_key_that_signed_it() {
    let mut world = dispatched();
    let claim = world.run_to(is_claim);
    world.perform(claim);
    world.api.fail_over();
    world.restart();
    assert!(
        world.settle().ends_with(&INSTALL[2..].iter().map(|it| it.to_string()).collect::<Vec<_>>())
    );
    assert_eq!(flaws(&world), []);
}

#[test]
fn an_earlier_dispatch_that_is_put_back_is_rejected_and_rewinds_nothing() {
    let mut world = World::with_motd();
    let first = world.api.inbox();
    world.api.dispatch("t2", "motd", Some("2"));
    world.settle();
    world.api.edit_node(|node: &mut NodeCapability| node.spec.inbox = first);
    assert_eq!(world.wait(60), ["status [motd=2] after t2"]);
    assert_eq!(flaws(&world), [Flaw::BadNonce]);
}

#[test]
fn an_entry_that_is_older_than_its_task_raises_no_alarm() {
    let mut world = dispatched();
    world.is_api_down = true;
    world.wait(60);
    world.api.recreate("t1");
    world.is_api_down = false;
    assert_eq!(world.wait(60), NOTHING);
    world.api.put_in_inbox("t1");
    assert_eq!(world.settle(), INSTALL);
}

#[test]
fn a_task_that_is_made_again_gets_its_first_answer_and_runs_nothing() {
    for (failure, written) in
        [(None, "t1 Succeeded"), (Some(Reason::Unhealthy), "t1 Failed Unhealthy")]
    {
        let mut world = dispatched();
        world.install_fails = failure;
        world.settle();
        let (first, outcomes) =
            (world.api.task("t1").receipt.unwrap(), world.api.status().outcomes);
        world.install_fails = None;
        world.restart();
        world.wait(5);
        world.api.recreate("t1");
        world.api.put_in_inbox("t1");
        let trace = world.settle();
        assert_eq!((trace.len(), &*trace[0]), (2, written), "{trace:?}");
        let second = world.api.task("t1").receipt.unwrap();
        assert!(second.duplicate && !first.duplicate);
        assert_eq!((second.after, second.changes), (first.after, first.changes));
        assert_eq!(world.api.status().outcomes, outcomes);
        assert_eq!(world.api.status().last_nonce, Some(second.nonce));
    }
}

#[test]
fn a_task_that_is_made_again_while_it_runs_runs_once() {
    let mut world = dispatched();
    let install = world.run_to(is_install);
    world.api.recreate("t1");
    world.api.put_in_inbox("t1");
    world.pending.push_back(install);
    let named = "status [motd=1] after t1";
    assert_eq!(world.settle(), ["t1 Running", "install motd=1", named, "t1 Succeeded", named]);
}

#[test]
fn a_redelivery_runs_nothing_even_when_the_first_answer_is_forgotten() {
    let mut world = World::with_motd();
    for number in 0..MAX_ANSWERS {
        world.api.submit(&format!("v{number}"), task_spec(Operation::Verify, None));
        world.settle();
    }
    world.api.recreate("t1");
    world.api.put_in_inbox_with("t1", |dispatch| dispatch.redelivery = true);
    assert_eq!(world.settle(), ["t1 Failed Superseded", "status [motd=1] after t1"]);
    assert!(world.api.task("t1").receipt.unwrap().duplicate);
}

#[test]
fn a_users_task_cannot_answer_for_an_install_of_the_same_name() {
    let mut world = World::registered();
    world.api.submit("t1", task_spec(Operation::Verify, None));
    world.settle();
    world.api.dispatch("t1", "motd", Some("1"));
    assert_eq!(world.settle(), INSTALL);
}

#[test]
fn a_receipt_that_is_not_the_nodes_own_frees_the_slot_and_is_no_outcome() {
    let mut world = dispatched();
    let now = world.now.api;
    world.api.edit_task("t1", |it| (it.phase, it.finished_at) = (TaskPhase::Succeeded, Some(now)));
    NodeKey::generate().sign_receipt("uuid-1", world.api.tasks.get_mut("t1").unwrap());
    assert_eq!(world.settle(), ["status [] after t1"]);
    assert_eq!(world.api.status().outcomes, []);
}

#[test]
fn secrets_and_the_variant_reach_the_host_if_they_are_sealed_to_this_node() {
    let access = [(Digest::sha256(b""), Access::default())].into();
    let secrets = Secrets { access, ..Secrets::default() };
    let mut world = World::registered();
    let sealed_to = |key: &NodeKey| refit_api::SyncTaskSpec {
        sealed: seal(&secrets, &key.public()).ok(),
        variant: Some(1),
        ..change("motd", Some("1"))
    };
    world.api.submit("t0", sealed_to(&NodeKey::generate()));
    assert_eq!(world.settle()[0], "t0 Failed FetchFailed");

    world.api.submit("t1", sealed_to(&world.key));
    let request = world.run_to(is_preparation);
    assert!(matches!(&request, Request::Prepare(order) if order.secrets == secrets));
    world.pending.push_back(request);
    assert_eq!(world.settle(), INSTALL);
    assert_eq!(world.motd().variant, Some(1));
    let sealed = world.api.tasks["t1"].spec.sealed.as_deref().unwrap();
    assert!(!serde_json::json!(world.disk).to_string().contains(sealed));
}
