//! Each fault, as the two ends of a connection see it.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use leveret_rig::Proxy;

const PATIENCE: Duration = Duration::from_secs(60);

struct Setup {
    proxy: Proxy,
    server: TcpListener,
}

impl Setup {
    fn new() -> Self {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        Self { proxy: Proxy::start(server.local_addr().unwrap()).unwrap(), server }
    }

    /// The client's and the server's end of a connection that has been seen to work.
    fn connect(&self) -> (TcpStream, TcpStream) {
        let client = TcpStream::connect(self.proxy.address()).unwrap();
        let (server, _) = self.server.accept().unwrap();
        assert_carries(&client, &server);
        assert_carries(&server, &client);
        (client, server)
    }
}

/// The next byte, or `None` at the end of the stream.
fn receive(mut socket: &TcpStream, timeout: Duration) -> Result<Option<u8>, ErrorKind> {
    socket.set_read_timeout(Some(timeout)).unwrap();
    let mut byte = [0];
    socket.read(&mut byte).map(|length| (length == 1).then_some(byte[0])).map_err(|e| e.kind())
}

#[track_caller]
fn assert_carries(mut from: &TcpStream, to: &TcpStream) {
    from.write_all(&[7]).unwrap();
    assert_eq!(receive(to, PATIENCE), Ok(Some(7)));
}

#[test]
fn a_cut_closes_both_ends_and_spares_later_connections() {
    let setup = Setup::new();
    let (client, server) = setup.connect();
    assert_eq!(setup.proxy.open_connections(), 1);

    setup.proxy.cut();
    assert_eq!(receive(&client, PATIENCE), Ok(None));
    assert_eq!(receive(&server, PATIENCE), Ok(None));
    assert_eq!(setup.proxy.open_connections(), 0);

    setup.connect();
    assert_eq!(setup.proxy.accepted_connections(), 2);
}

#[test]
fn a_stall_holds_back_data_and_the_close_until_it_ends() {
    let setup = Setup::new();
    let (mut client, server) = setup.connect();

    setup.proxy.stall();
    client.write_all(&[1]).unwrap();
    drop(client);
    setup.connect();
    assert_eq!(receive(&server, Duration::from_millis(200)), Err(ErrorKind::WouldBlock));

    setup.proxy.resume();
    assert_eq!(receive(&server, PATIENCE), Ok(Some(1)));
    assert_eq!(receive(&server, PATIENCE), Ok(None));
}

#[test]
fn a_half_closed_connection_is_open_until_its_client_hangs_up() {
    let setup = Setup::new();
    let (client, mut server) = setup.connect();

    setup.proxy.half_close();
    server.write_all(&[1]).unwrap();
    assert_eq!(receive(&client, PATIENCE), Ok(None));
    assert_carries(&client, &server);
    assert_eq!(setup.proxy.open_connections(), 1);

    drop(client);
    assert_eq!(receive(&server, PATIENCE), Ok(None));
    assert_eq!(setup.proxy.open_connections(), 0);
}

#[test]
fn refusing_affects_only_new_connections() {
    let setup = Setup::new();
    let (client, server) = setup.connect();

    setup.proxy.refuse();
    let refusal = TcpStream::connect(setup.proxy.address()).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);
    assert_carries(&client, &server);

    setup.proxy.accept().unwrap();
    setup.connect();
}

#[test]
fn a_delay_lengthens_the_round_trip_and_keeps_the_data_intact() {
    let setup = Setup::new();
    let (mut client, mut server) = setup.connect();
    let delay = Duration::from_millis(100);
    setup.proxy.delay(delay);

    let start = Instant::now();
    assert_carries(&client, &server);
    assert_carries(&server, &client);
    assert!(start.elapsed() >= delay);

    let sent: Vec<u8> = (0..1_000_000u32).flat_map(u32::to_be_bytes).collect();
    let mut received = vec![0; sent.len()];
    thread::scope(|scope| {
        scope.spawn(|| client.write_all(&sent).unwrap());
        server.read_exact(&mut received).unwrap();
    });
    assert!(received == sent);
}
