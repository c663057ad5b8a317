//! Other nodes as sources: sound, cut, silent and lying ones.

use std::{io::Read, sync::Arc};

use parking_lot::Mutex;
use refit_api::{Digest, Guardrails, Mirrors, Reason, Staging};
use refit_host::{Config, Excerpt, Failure, Holder, Holders, News, Progress, Request};
use serde_json::json;
use tokio::runtime::Handle;

use crate::{
    downloads::request,
    node::{Node, PLUGIN, assert_failure, config, download},
    resume::{TOOL, cut, ranged},
    server::{Server, header, ok, response},
};

const SIZE: usize = 3_000_000;
/// A holder's answer, for a test to spoil.
struct Answer {
    start: usize,
    body: Vec<u8>,
    /// With `None`, the body lasts until the holder hangs up.
    promised: Option<usize>,
    hangs_up: bool,
}

/// A file, and a node that has it.
struct Swarm {
    content: Arc<[u8]>,
    seed: Node,
}

#[derive(Clone, Debug, Default)]
struct Tally {
    liars: Vec<String>,
    from_holders: usize,
    from_origin: usize,
}

impl Tally {
    fn wasted(&self) -> usize {
        self.from_holders + self.from_origin - SIZE
    }
}

impl Swarm {
    async fn new() -> Self {
        let mut content = vec![0; SIZE];
        fastrand::Rng::with_seed(1).fill(&mut content);
        let swarm = Self { content: content.into(), seed: Node::new().await };
        let spec = download(&[swarm.origin().url("/tool")], &swarm.content);
        swarm.seed.prepare(PLUGIN, &spec).await.unwrap();
        swarm
    }

    fn origin(&self) -> Server {
        let (server, content) = (Server::answering(Vec::new()), self.content.clone());
        server.handle(move |head| ranged(head, &content, SIZE));
        server
    }

    fn holder(&self, spoil: impl Fn(&mut Answer) + Send + 'static) -> Server {
        let (server, runtime) = (Server::answering(Vec::new()), Handle::current());
        let (host, digest) = (self.seed.host.clone(), Digest::sha256(&self.content));
        server.handle(move |head| {
            let excerpt = runtime.block_on(host.cached(&digest, header(head, "range").unwrap()));
            let Excerpt { mut file, range, .. } = excerpt.unwrap().unwrap();
            let (start, end) = range.map(|it| (it.start as usize, it.end as usize)).unwrap();
            let mut body = vec![0; end - start];
            file.read_exact(&mut body).unwrap();
            let mut answer = Answer { start, body, promised: None, hangs_up: true };
            spoil(&mut answer);
            let Answer { start, body, promised, hangs_up } = answer;
            let length =
                promised.map(|len| format!("Content-Length: {len}\r\n")).unwrap_or_default();
            let close = if hangs_up { "Connection: close\r\n" } else { "" };
            let head = format!(
                "HTTP/1.1 206 Partial Content\r\nContent-Range: bytes {start}-{}/{SIZE}\r\n\
                 {length}{close}\r\n",
                end - 1
            );
            [head.into_bytes(), body].concat()
        });
        server
    }

    /// It breaks off in the middle of the file.
    fn cut_holder(&self) -> Server {
        self.holder(|it| {
            it.promised = Some(it.body.len());
            it.body.truncate((SIZE / 2).saturating_sub(it.start));
        })
    }

    async fn fetch(&self, servers: &[&Server], origin: &Server) -> Result<Tally, Failure> {
        self.fetch_on(&Node::new().await, servers, origin).await
    }

    async fn fetch_on(
        &self,
        node: &Node,
        servers: &[&Server],
        origin: &Server,
    ) -> Result<Tally, Failure> {
        let tally = Arc::new(Mutex::new(Tally::default()));
        let shared = tally.clone();
        let progress = Progress::default().reporting(move |news| match news {
            News::Lie { holder, .. } => shared.lock().liars.push(holder.to_string()),
            News::FromHolder(bytes) => shared.lock().from_holders += bytes as usize,
            News::FromOrigin(bytes) => shared.lock().from_origin += bytes as usize,
        });
        let request = request(&download(&[origin.url("/tool")], &self.content));
        node.host.prepare(Request { holders: holders(servers), ..request }, progress).await?;
        let cached = node.host.cached(&Digest::sha256(&self.content), "").await.unwrap();
        let mut found = Vec::new();
        cached.unwrap().file.read_to_end(&mut found).unwrap();
        assert!(found == *self.content);
        Ok(tally.lock().clone())
    }
}

fn gone() -> Server {
    Server::answering(response("404 Not Found", b""))
}

/// Each is named by its position.
fn holders(servers: &[&Server]) -> Holders {
    let holder = |(position, server): (usize, &&Server)| Holder {
        name: position.to_string().into(),
        client: reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap(),
        artifacts: server.url("/").parse().unwrap(),
    };
    Holders::new(servers.iter().enumerate().map(holder).collect(), None)
}

#[tokio::test]
async fn the_next_holder_goes_on_where_one_was_cut_and_the_origin_is_spared() {
    let swarm = Swarm::new().await;
    let (cut, second) = (swarm.cut_holder(), swarm.holder(|_| {}));
    let tally = swarm.fetch(&[&gone(), &cut, &second], &swarm.origin()).await.unwrap();
    assert_eq!((tally.liars.len(), tally.from_origin), (0, 0));
    assert_eq!((tally.wasted(), second.sent("range")), (0, vec![format!("bytes={}-", SIZE / 2)]));
}

#[tokio::test]
async fn wrong_bytes_cost_one_download_and_name_the_holder() {
    type Spoil = fn(&mut Answer);
    let lies: [(&str, Spoil); 3] = [
        ("the first byte", |it| it.body[0] ^= 1),
        ("the last byte", |it| it.body[SIZE - 1] ^= 1),
        ("every byte", |it| it.body.fill(0)),
    ];
    let swarm = Swarm::new().await;
    let (honest, origin) = (swarm.holder(|_| {}), swarm.origin());
    for (index, (lie, spoil)) in lies.into_iter().enumerate() {
        let holders = [&swarm.holder(spoil), &honest];
        // The origin and another holder take turns at taking over.
        let tally = swarm.fetch(&holders[..=index % 2], &origin).await.unwrap();
        assert_eq!((tally.wasted(), tally.liars), (SIZE, vec!["0".into()]), "{lie}");
    }
}

#[tokio::test]
async fn a_holder_that_sends_too_little_or_too_much_is_left() {
    let swarm = Swarm::new().await;
    let spoilt = [
        swarm.holder(|it| it.body.clear()),
        swarm.holder(|it| it.start += 1 << 30),
        swarm.holder(|it| (it.body, it.hangs_up) = (vec![0; 2 * SIZE], false)),
    ];
    for holder in &spoilt {
        assert_eq!(swarm.fetch(&[holder], &swarm.origin()).await.unwrap().from_origin, SIZE);
    }
}

#[tokio::test]
async fn what_a_holder_has_sent_outlasts_a_restart() {
    let (swarm, node) = (Swarm::new().await, Node::new().await);
    swarm.fetch_on(&node, &[&swarm.cut_holder()], &gone()).await.unwrap_err();
    let tally = swarm.fetch_on(&node.restarted().await, &[], &swarm.origin()).await.unwrap();
    assert_eq!(tally.from_origin, SIZE / 2);
}

#[tokio::test]
async fn a_mirrors_wrong_bytes_are_not_held_against_a_holder_nor_the_reverse() {
    let (swarm, node) = (Swarm::new().await, Node::new().await);
    let liar = swarm.holder(|it| it.body.fill(0));
    let failure = swarm.fetch(&[&liar], &gone()).await.unwrap_err();
    assert_failure(&failure, Reason::FetchFailed, "404 Not Found; node 0: its 2.9 MiB have");

    let wrong = Server::answering(ok(&vec![0; SIZE]));
    let failure = swarm.fetch(&[&swarm.cut_holder()], &wrong).await.unwrap_err();
    assert_failure(&failure, Reason::DigestMismatch, "have the digest sha256:");

    swarm.fetch_on(&node, &[], &Server::answering(cut(&vec![0; SIZE]))).await.unwrap_err();
    let tally = swarm.fetch_on(&node, &[&swarm.holder(|_| {})], &gone()).await.unwrap();
    assert_eq!(tally.liars.len(), 0);
}

#[tokio::test]
async fn a_stalled_holder_is_left_for_the_origin_and_asked_again_only_if_that_fails() {
    let (swarm, origin, silent) = (Swarm::new().await, gone(), Server::answering(Vec::new()));
    let asked = origin.clone();
    let stalling = swarm.holder(move |it| {
        it.hangs_up = !asked.requests().is_empty();
        it.body.truncate(if it.hangs_up { SIZE } else { 9 });
    });
    let tally = swarm.fetch(&[&silent, &gone(), &stalling], &origin).await.unwrap();
    assert_eq!((tally.liars.len(), origin.requests().len(), silent.requests().len()), (0, 1, 1));
}

#[tokio::test]
async fn staging_obeys_the_guardrails_and_only_a_whole_file_is_offered_to_peers() {
    let (origin, digest) = (Server::answering(cut(TOOL)), Digest::sha256(TOOL));
    let allowed_origins = vec![origin.url("/allowed")];
    let guardrails = Guardrails { allowed_origins, ..Guardrails::default() };
    let node = Node::configured(|dir| Config { guardrails, ..config(dir) }).await;
    let stage = async |path| {
        let (urls, time) = (vec![origin.url(path)], "2000-01-01T00:00:00Z");
        let ticket =
            json!({"publicKey": "", "digests": [digest], "expiresAt": time, "signature": ""});
        let staging: Staging = serde_json::from_value(json!({
            "plugin": "tool",
            "version": "1",
            "issuedAt": time,
            "supply": {"holders": [], "ticket": ticket},
            "mirrors": [Mirrors { digest: digest.clone(), urls, signature: None }],
        }))
        .unwrap();
        let staged = node.host.stage(&staging, Holders::default(), Progress::default()).await;
        (staged.err().map(|it| it.reason), node.host.cached(&digest, "").await.unwrap().is_some())
    };
    assert_eq!(stage("/other").await, (Some(Reason::Forbidden), false));
    assert_eq!(stage("/allowed/tool").await, (Some(Reason::FetchFailed), false));
    origin.answer(ok(TOOL));
    assert_eq!(stage("/allowed/tool").await, (None, true));
}
