//! The socket and the clock, on a thread of their own so that no other work can delay a beat.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Instant;

use anyhow::Context;
use refit_api::Suspicion;
use refit_heartbeat::{Event, MAX_PACKET, Time, Transmit};
use refit_protocol::{Notice, Verified};
use tokio::sync::{Notify, watch};
use tokio::{runtime, time::sleep_until};
use tracing::{debug, error, info};

use super::state::State;

/// The most packets read between two looks at the clock, so that a flood cannot stop the beats.
const BATCH: usize = 256;

pub(super) struct Driver {
    pub address: SocketAddr,
    pub suspicions: watch::Sender<Vec<Suspicion>>,
    pub bulletin: watch::Sender<Option<Verified<Notice>>>,
    pub stale: Notify,
    state: Mutex<State>,
    /// `None` if the port was taken or heartbeats are off. Every packet is then lost.
    socket: Option<UdpSocket>,
    origin: Instant,
    deadline_moved: Notify,
}

impl Driver {
    pub(super) fn start(address: SocketAddr, state: State) -> anyhow::Result<Arc<Self>> {
        let socket = match UdpSocket::bind(address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                error!(%address, "no heartbeats, since this UDP port is taken; free it and restart the sidecar");
                return Ok(Self::unplugged(address, state).into());
            }
            socket => socket.with_context(|| {
                format!("cannot listen for heartbeats on UDP {address}; check --node-ip")
            })?,
        };
        socket.set_nonblocking(true)?;
        let unplugged = Self::unplugged(socket.local_addr()?, state);
        let driver = Arc::new(Self { socket: Some(socket.try_clone()?), ..unplugged });

        let running = driver.clone();
        thread::Builder::new().name("heartbeat".into()).spawn(move || {
            let runtime = runtime::Builder::new_current_thread().enable_all().build();
            if let Err(error) = runtime.and_then(|runtime| runtime.block_on(running.run(socket))) {
                error!("heartbeats have stopped; restart the sidecar: {error}");
            }
        })?;
        Ok(driver)
    }

    /// With no socket and no thread.
    pub(super) fn unplugged(address: SocketAddr, state: State) -> Self {
        Self {
            address,
            suspicions: watch::Sender::default(),
            bulletin: watch::Sender::default(),
            stale: Notify::new(),
            state: Mutex::new(state),
            socket: None,
            origin: Instant::now(),
            deadline_moved: Notify::new(),
        }
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&State, Time) -> T) -> T {
        let (state, now) = self.lock();
        read(&state, now)
    }

    /// Makes a change from any thread, and sends what it calls for before returning.
    pub(super) fn change(&self, change: impl FnOnce(&mut State, Time)) {
        self.step(change);
        self.deadline_moved.notify_one();
    }

    /// Runs until the goodbye.
    async fn run(&self, socket: UdpSocket) -> io::Result<()> {
        let socket = tokio::net::UdpSocket::from_std(socket)?;
        while let Some(deadline) = self.read(|state, _| state.mesh.detector.poll_timeout()) {
            tokio::select! {
                _ = socket.peek_sender() => {}
                () = sleep_until((self.origin + deadline).into()) => {}
                () = self.deadline_moved.notified() => {}
            }
            self.step(|_, _| {});
        }
        Ok(())
    }

    /// Reads the socket before it judges anyone, whatever woke it: a waiting packet is not silence.
    fn step(&self, change: impl FnOnce(&mut State, Time)) {
        let (mut state, now) = self.lock();
        change(&mut state, now);
        self.receive(&mut state, now);
        state.mesh.detector.handle_timeout(now);
        self.flush(&mut state);
    }

    fn receive(&self, state: &mut State, now: Time) {
        let Some(socket) = &self.socket else { return };
        // One byte more than allowed, so that a longer packet is not mistaken for its start.
        let mut buffer = [0; MAX_PACKET + 1];
        for _ in 0..BATCH {
            match socket.recv_from(&mut buffer) {
                Ok((length, source)) => state.receive(now, source, &buffer[..length]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) => debug!("cannot receive a heartbeat: {error}"),
            }
        }
    }

    fn flush(&self, state: &mut State) {
        while let Some(Transmit { to, packet }) = state.mesh.detector.poll_transmit() {
            // A packet that cannot leave is a lost packet, which the protocol allows for.
            if let Some(Err(error)) = self.socket.as_ref().map(|it| it.send_to(&packet, to)) {
                debug!(%to, "cannot send a heartbeat: {error}");
            }
        }
        while let Some(Event { peer, change }) = state.mesh.detector.poll_event() {
            info!(peer, ?change, "a peer's standing changed");
        }
        publish(&self.suspicions, state.mesh.suspicions());
        publish(&self.bulletin, state.mesh.gossip.bulletin().cloned());
        if state.mesh.gossip.poll_stale() {
            self.stale.notify_one();
        }
    }

    /// The clock is read under the lock, so the detector never sees time go back.
    fn lock(&self) -> (MutexGuard<'_, State>, Time) {
        let state = self.state.lock().expect("nothing panics while it holds the mesh's state");
        (state, self.origin.elapsed())
    }
}

fn publish<T: PartialEq>(channel: &watch::Sender<T>, value: T) {
    if *channel.borrow() != value {
        channel.send_replace(value);
    }
}
