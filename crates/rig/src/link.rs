//! One connection through the proxy.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

const CHUNK_BYTES: usize = 64 * 1024;
/// Enough that a delay does not limit throughput, while a stall still pushes back in the end.
const CHUNKS_IN_FLIGHT: usize = 4096;

/// The time added to each direction, shared by all the links of a proxy.
pub(crate) type Delay = Arc<Mutex<Duration>>;

#[derive(Debug)]
pub(crate) struct Link {
    client: TcpStream,
    server: TcpStream,
    delay: Delay,
    open: AtomicBool,
    stalled: Mutex<bool>,
    resumed: Condvar,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    ToServer,
    ToClient,
}

impl Link {
    pub(crate) fn new(client: TcpStream, server: TcpStream, delay: Delay) -> io::Result<Arc<Self>> {
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        Ok(Arc::new(Self {
            client,
            server,
            delay,
            open: AtomicBool::new(true),
            stalled: Mutex::new(false),
            resumed: Condvar::new(),
        }))
    }

    /// Starts relaying. The threads own the link, which closes when both directions have ended.
    pub(crate) fn start(self: Arc<Self>) {
        for direction in [Direction::ToServer, Direction::ToClient] {
            let (sender, receiver) = mpsc::sync_channel(CHUNKS_IN_FLIGHT);
            let (reader, writer) = (self.clone(), self.clone());
            thread::spawn(move || reader.read(direction, &sender));
            thread::spawn(move || writer.write(direction, receiver));
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.open.load(Ordering::SeqCst)
    }

    pub(crate) fn cut(&self) {
        self.open.store(false, Ordering::SeqCst);
        let _ = self.client.shutdown(Shutdown::Both);
        let _ = self.server.shutdown(Shutdown::Both);
        self.set_stalled(false); // Lets the writers end.
    }

    pub(crate) fn half_close(&self) {
        let _ = self.client.shutdown(Shutdown::Write);
    }

    pub(crate) fn set_stalled(&self, stalled: bool) {
        *self.stalled.lock() = stalled;
        self.resumed.notify_all();
    }

    /// Stamps each chunk with the time at which it is due at the other end.
    fn read(&self, direction: Direction, chunks: &mpsc::SyncSender<(Instant, Vec<u8>)>) {
        let mut source = if direction == Direction::ToServer { &self.client } else { &self.server };
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            match source.read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => break,
                Ok(length) => {
                    let due = Instant::now() + *self.delay.lock();
                    let _ = chunks.send((due, buffer[..length].to_vec()));
                }
            }
        }
        if direction == Direction::ToServer {
            self.open.store(false, Ordering::SeqCst);
        }
    }

    fn write(&self, direction: Direction, chunks: mpsc::Receiver<(Instant, Vec<u8>)>) {
        let mut sink = if direction == Direction::ToServer { &self.server } else { &self.client };
        for (due, chunk) in chunks {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            self.wait_while_stalled();
            // A closed direction swallows its data, and leaves the other one alone.
            let _ = sink.write_all(&chunk);
        }
        self.wait_while_stalled();
        let _ = sink.shutdown(Shutdown::Write);
    }

    fn wait_while_stalled(&self) {
        self.resumed.wait_while(&mut self.stalled.lock(), |stalled| *stalled);
    }
}
