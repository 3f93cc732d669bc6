//! Puts a [`Transport`] between amqprs and the broker.
//!
//! amqprs opens its own socket, so it is sent to a loopback port that takes one connection. It
//! logs in there with a one-time key, and the relay logs in to the broker in its stead. Thus
//! another process that finds the port gains nothing, not even the use of a client certificate.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use amqprs::connection::OpenConnectionArguments;
use amqprs::security::SecurityCredentials;
use leveret_core::backend::transport::{Transport, Utf8Only, connect_error};
use leveret_core::backend::{Endpoint, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;

use crate::detour::Detour;
use crate::frame::{self, METHOD, Reader};
use crate::shortcut::Shortcut;

const GREETING: &[u8; 8] = b"AMQP\0\0\x09\x01";
const HEARTBEAT: [u8; 8] = [8, 0, 0, 0, 0, 0, 0, 0xce];
/// The longest that amqprs hears nothing while deliveries go around it.
const SILENCE: Duration = Duration::from_millis(500);
const WRITE_SIZE: usize = 64 * 1024;

/// What goes around amqprs, on one connection.
#[derive(Default)]
pub(crate) struct Around {
    pub(crate) detour: Detour,
    pub(crate) shortcut: Shortcut,
}

/// A connection to the broker that waits for amqprs.
pub(crate) struct Relay {
    address: SocketAddr,
    /// What amqprs must give as its connection name.
    key: String,
    /// Empty credentials, of the kind that the broker must offer.
    mechanism: SecurityCredentials,
    listener: TcpListener,
    broker: Transport,
    /// The broker's `connection.start`, and our answer.
    start: Vec<u8>,
    start_ok: Vec<u8>,
}

impl Relay {
    pub(crate) async fn open(endpoint: &Endpoint) -> Result<Self> {
        let broker = Transport::open(endpoint, Utf8Only::AllStrings).await?;
        Self::greet(broker, endpoint).await.map_err(|error| connect_error(&error))
    }

    async fn greet(mut broker: Transport, endpoint: &Endpoint) -> io::Result<Self> {
        broker.write_all(GREETING).await?;
        broker.flush().await?;
        let start = read_method(&mut broker).await?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let random = || getrandom::u64().map_err(|error| io::Error::other(error.to_string()));
        let key = format!("{:016x}{:016x}", random()?, random()?);
        let mechanism = match endpoint.external_login {
            true => SecurityCredentials::new_external(),
            false => SecurityCredentials::new_plain("", ""),
        };
        let (address, start_ok) = (listener.local_addr()?, start_ok(endpoint));
        Ok(Self { address, key, mechanism, listener, broker, start, start_ok })
    }

    /// What leads amqprs here.
    pub(crate) fn arguments(&self) -> OpenConnectionArguments {
        OpenConnectionArguments::new(&self.address.ip().to_string(), self.address.port(), "", "")
            .credentials(self.mechanism.clone())
            .connection_name(&self.key)
            .finish()
    }

    /// Carries the bytes of both sides until both have ended.
    pub(crate) async fn run(self, around: Arc<Around>) -> io::Result<()> {
        let Self { key, listener, mut broker, start, start_ok, .. } = self;
        let (mut client, _) = listener.accept().await?;
        drop(listener);
        admit(&mut client, &start, &key).await?;
        broker.write_all(&start_ok).await?;
        broker.flush().await?;
        let (from_client, to_client) = client.split();
        let (from_broker, to_broker) = tokio::io::split(broker);
        tokio::join!(
            carry_in(Reader::new(from_broker), to_client, &around.detour),
            carry_out(Reader::new(from_client), to_broker, &around.shortcut),
        );
        Ok(())
    }
}

async fn admit(client: &mut TcpStream, start: &[u8], key: &str) -> io::Result<()> {
    client.set_nodelay(true)?;
    client.read_exact(&mut [0; GREETING.len()]).await?;
    client.write_all(start).await?;
    let answer = read_method(client).await?;
    let has_key = answer.windows(key.len()).any(|text| text == key.as_bytes());
    if has_key { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

/// An error is passed on as the end of the stream, behind all that came before it.
async fn carry_in(
    mut from: Reader<impl AsyncRead + Unpin>,
    mut to: impl AsyncWrite + Unpin,
    detour: &Detour,
) {
    let (mut frames, mut told) = (Vec::new(), Instant::now());
    while from.fill().await && detour.sift(from.frames(), &mut frames).is_some() {
        if frames.is_empty() && told.elapsed() > SILENCE {
            frames.extend(HEARTBEAT);
        }
        if !frames.is_empty() {
            let Ok(()) = to.write_all(&frames).await else { break };
            frames.clear();
            told = Instant::now();
        }
        // A socket that always has more must not keep the subscriptions from running.
        tokio::task::coop::consume_budget().await;
    }
    let _ = to.shutdown().await;
}

async fn carry_out(
    mut from: Reader<impl AsyncRead + Unpin>,
    mut to: impl AsyncWrite + Unpin,
    shortcut: &Shortcut,
) {
    while tokio::select! {
        biased;
        is_open = from.fill() => is_open,
        () = shortcut.added.notified() => true,
    } {
        // Taken after the read, so that it has all that should go before amqprs's frames.
        let mut frames = shortcut.take();
        from.frames().for_each(|frame| frames.extend(frame.0));
        if send(&mut to, &frames).await.is_err() {
            break;
        }
    }
    let _ = to.shutdown().await;
}

/// In pieces, since a [`Transport`] keeps room for the largest that it was given.
async fn send(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    for piece in bytes.chunks(WRITE_SIZE) {
        to.write_all(piece).await?;
    }
    to.flush().await
}

/// Reads one frame of the handshake.
async fn read_method(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; 7];
    from.read_exact(&mut frame).await?;
    let [1, 0, 0, 0, 0, high, low] = frame[..] else {
        return Err(io::Error::other(
            "the answer is not AMQP 0-9-1; check the port and the scheme",
        ));
    };
    frame.resize(7 + usize::from(u16::from_be_bytes([high, low])) + 1, 0);
    from.read_exact(&mut frame[7..]).await?;
    Ok(frame)
}

/// The `connection.start-ok` frame. Unlike amqprs's, it asks to be told of a refused login.
fn start_ok(endpoint: &Endpoint) -> Vec<u8> {
    let short = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    let long = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let field = |name, kind: u8, value: &[u8]| [&short(name), &[kind][..], value].concat();
    let capabilities = ["consumer_cancel_notify", "authentication_failure_close"];
    let properties = [
        field("product", b'S', &long(b"AMQPRS")),
        field("platform", b'S', &long(b"Rust")),
        field("connection_name", b'S', &long(endpoint.connection_name.as_bytes())),
        field("capabilities", b'F', &long(&capabilities.map(|c| field(c, b't', &[1])).concat())),
    ];
    let (mechanism, response) = match endpoint.external_login {
        true => ("EXTERNAL", String::new()),
        false => ("PLAIN", format!("\0{}\0{}", endpoint.username, endpoint.password())),
    };
    let (mut frame, response) = (Vec::new(), long(response.as_bytes()));
    let fields = [long(&properties.concat()), short(mechanism), response, short("en_US")];
    frame::write(&mut frame, METHOD, 0, &[&[0, 10, 0, 11], &fields.concat()]);
    frame
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_client_without_the_key_reaches_nothing() {
        let empty_method = [1, 0, 0, 0, 0, 0, 0, 0xce];
        let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let endpoint = format!("amqp://{}", server.local_addr().unwrap()).parse().unwrap();
        let broker = tokio::spawn(async move {
            let (mut socket, mut received) = (server.accept().await.unwrap().0, Vec::new());
            socket.write_all(&empty_method).await.unwrap();
            socket.read_to_end(&mut received).await.unwrap();
            received
        });
        let relay = Relay::open(&endpoint).await.unwrap();
        let mut stranger = TcpStream::connect(relay.address).await.unwrap();
        stranger.write_all(&[*GREETING, empty_method].concat()).await.unwrap();
        assert_eq!(
            relay.run(Arc::default()).await.unwrap_err().kind(),
            io::ErrorKind::PermissionDenied
        );
        assert_eq!(broker.await.unwrap(), GREETING);
    }
}
