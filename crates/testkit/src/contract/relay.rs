//! A TCP relay on loopback, which a check can cut or silence.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use leveret_core::backend::Endpoint;
use parking_lot::Mutex;

use super::fixture::eventually;

/// Carries one connection to the broker.
pub(super) struct Relay {
    /// The broker's endpoint, by way of the relay.
    pub(super) endpoint: Endpoint,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    silent: AtomicBool,
    client_left: AtomicBool,
    sockets: Mutex<Vec<Arc<TcpStream>>>,
}

impl Relay {
    pub(super) fn start(broker: &Endpoint) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("bind the relay");
        let mut endpoint = broker.clone();
        endpoint.host = "127.0.0.1".into();
        endpoint.port = listener.local_addr().expect("the relay's address").port();
        let relay = Self { endpoint, state: Arc::default() };
        let (state, broker) = (relay.state.clone(), format!("{}:{}", broker.host, broker.port));
        thread::spawn(move || {
            let client = Arc::new(listener.accept().expect("accept").0);
            drop(listener);
            let broker = Arc::new(TcpStream::connect(broker).expect("reach the broker"));
            state.sockets.lock().extend([client.clone(), broker.clone()]);
            thread::scope(|scope| {
                scope.spawn(|| state.forward(&broker, &client));
                state.forward(&client, &broker);
                state.client_left.store(true, SeqCst);
            });
        });
        relay
    }

    /// Discards all traffic from now on, with both sockets left open.
    pub(super) fn silence(&self) {
        self.state.silent.store(true, SeqCst);
    }

    pub(super) fn cut(&self) {
        for socket in self.state.sockets.lock().drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Waits until a client has connected.
    pub(super) async fn expect_client(&self) {
        eventually("a client came", false, async || self.state.sockets.lock().is_empty()).await;
    }

    /// Waits until the client has closed its socket.
    pub(super) async fn expect_hang_up(&self) {
        eventually("the client hung up", true, async || self.state.client_left.load(SeqCst)).await;
    }
}

impl State {
    fn forward(&self, mut from: &TcpStream, mut to: &TcpStream) {
        let mut buffer = [0; 16 * 1024];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            if !self.silent.load(SeqCst) && to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        if !self.silent.load(SeqCst) {
            let _ = to.shutdown(Shutdown::Write);
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.cut();
    }
}
