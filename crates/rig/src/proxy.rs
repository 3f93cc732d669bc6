//! A TCP proxy that breaks on demand.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use crate::link::{Delay, Link};
use crate::port::Port;

/// Relays a loopback port to a server, on threads of its own. Dropping it cuts all connections.
#[derive(Debug)]
pub struct Proxy {
    shared: Arc<Shared>,
    acceptor: Mutex<Option<JoinHandle<()>>>,
    port: Port,
}

#[derive(Debug)]
struct Shared {
    server: SocketAddr,
    delay: Delay,
    links: Mutex<Vec<Weak<Link>>>,
    accepted: AtomicUsize,
    refusing: AtomicBool,
}

impl Proxy {
    /// Starts relaying to `server`. While that is down, connections are closed at once.
    pub fn start(server: SocketAddr) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            server,
            delay: Delay::default(),
            links: Mutex::default(),
            accepted: AtomicUsize::new(0),
            refusing: AtomicBool::new(false),
        });
        let proxy = Self { shared, acceptor: Mutex::default(), port: Port::reserve()? };
        proxy.accept()?;
        Ok(proxy)
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// The AMQP URL of a [`Node`](crate::Node) behind it.
    pub fn url(&self) -> String {
        crate::amqp_url(self.address())
    }

    /// Closes every connection at both ends. Data on its way is lost.
    pub fn cut(&self) {
        self.links().for_each(|link| link.cut());
    }

    /// Makes the present connections go silent: no data and no close gets through, in either
    /// direction. New connections work.
    pub fn stall(&self) {
        self.links().for_each(|link| link.set_stalled(true));
    }

    /// Ends a [stall](Self::stall), and delivers what it held up.
    pub fn resume(&self) {
        self.links().for_each(|link| link.set_stalled(false));
    }

    /// Ends the stream towards each present client. What clients send still reaches the server.
    pub fn half_close(&self) {
        self.links().for_each(|link| link.half_close());
    }

    /// Stops listening, so that new connections are refused. Present ones go on.
    pub fn refuse(&self) {
        let mut acceptor = self.acceptor.lock();
        if let Some(thread) = acceptor.take() {
            self.shared.refusing.store(true, Ordering::SeqCst);
            let _wake = TcpStream::connect(self.address());
            let _ = thread.join();
        }
    }

    /// Listens again after [`refuse`](Self::refuse), on the same port.
    pub fn accept(&self) -> io::Result<()> {
        let mut acceptor = self.acceptor.lock();
        if acceptor.is_none() {
            // A child process that is just being spawned may hold the last listener for a moment.
            let listener =
                crate::wait_for("the proxy's port", || Ok(TcpListener::bind(self.address()).ok()))?;
            let shared = self.shared.clone();
            shared.refusing.store(false, Ordering::SeqCst);
            *acceptor = Some(thread::spawn(move || shared.serve(&listener)));
        }
        Ok(())
    }

    /// Adds this much to every round trip from now on, without limiting throughput.
    pub fn delay(&self, round_trip: Duration) {
        *self.shared.delay.lock() = round_trip / 2;
    }

    /// How many connections have been neither cut nor closed by their client.
    pub fn open_connections(&self) -> usize {
        self.links().filter(|link| link.is_open()).count()
    }

    /// How many connections it has accepted in all.
    pub fn accepted_connections(&self) -> usize {
        self.shared.accepted.load(Ordering::SeqCst)
    }

    fn links(&self) -> impl Iterator<Item = Arc<Link>> {
        let links = self.shared.links.lock().clone();
        links.into_iter().filter_map(|link| link.upgrade())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.refuse();
        self.cut();
    }
}

impl Shared {
    fn serve(&self, listener: &TcpListener) {
        for client in listener.incoming() {
            if self.refusing.load(Ordering::SeqCst) {
                return;
            }
            // The client learns of a failure by being dropped.
            let _ = client.and_then(|client| self.relay(client));
        }
    }

    fn relay(&self, client: TcpStream) -> io::Result<()> {
        self.accepted.fetch_add(1, Ordering::SeqCst);
        let link = Link::new(client, TcpStream::connect(self.server)?, self.delay.clone())?;
        let mut links = self.links.lock();
        links.retain(|link| link.strong_count() > 0);
        links.push(Arc::downgrade(&link));
        link.start();
        Ok(())
    }
}
