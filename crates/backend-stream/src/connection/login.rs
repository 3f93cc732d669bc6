//! The handshake, from a new socket to an open virtual host.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use leveret_core::backend::{Endpoint, Result};
use tokio::io::{AsyncRead, AsyncWrite};

use super::code;
use super::dial::Node;
use super::frame::{self, Frame, key};
use crate::cursor::{Cursor, Malformed};

/// Logs in, and gives the address that the node advertises.
pub(super) async fn login(
    socket: &mut (impl AsyncRead + AsyncWrite + Unpin),
    endpoint: &Endpoint,
) -> Result<Option<Node>> {
    let mut peer = Peer { socket, patience: endpoint.connect_timeout };
    let about = [
        ("product", "leveret"),
        ("version", env!("CARGO_PKG_VERSION")),
        ("platform", "Rust"),
        ("connection_name", &endpoint.connection_name),
    ];
    peer.call(key::PEER_PROPERTIES, |frame| frame.map(about.into_iter())).await?;
    peer.call(key::SASL_HANDSHAKE, |frame| frame).await?;
    let (mechanism, proof) = match endpoint.external_login {
        true => ("EXTERNAL", String::new()),
        false => ("PLAIN", format!("\0{}\0{}", endpoint.username, endpoint.password())),
    };
    let prove = |frame: Frame| frame.text(mechanism).u32(proof.len() as u32).raw(proof.as_bytes());
    peer.call(key::SASL_AUTHENTICATE, prove).await?;

    let frame_max = Cursor(&peer.expect(key::TUNE).await?).u32()?;
    peer.send(Frame::new(key::TUNE).u32(frame_max).u32(endpoint.heartbeat.into())).await?;

    let opened = peer.call(key::OPEN, |frame| frame.text(&endpoint.vhost)).await?;
    let pairs = Cursor(&opened).list(|pair| Ok((pair.text()?, pair.text()?)))?;
    let mut properties: HashMap<_, _> = pairs.into_iter().collect();
    let port = properties.get("advertised_port").and_then(|port| port.parse().ok());
    Ok(properties.remove("advertised_host").zip(port).map(|(host, port)| Node { host, port }))
}

struct Peer<'a, S> {
    socket: &'a mut S,
    patience: Duration,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Peer<'_, S> {
    /// Gives what follows the answer's code. Calls go one at a time, so none needs a number.
    async fn call(&mut self, key: u16, fields: impl FnOnce(Frame) -> Frame) -> Result<Bytes> {
        self.send(fields(Frame::new(key).u32(0))).await?;
        let answer = self.expect(key | key::ANSWER).await?;
        let mut fields = Cursor(&answer);
        let (_correlation, code) = (fields.u32()?, fields.u16()?);
        code::check(code).map(|()| answer.slice_ref(fields.0))
    }

    async fn send(&mut self, frame: Frame) -> Result<()> {
        frame::write(self.socket, &frame.finish()?).await
    }

    async fn expect(&mut self, wanted: u16) -> Result<Bytes> {
        loop {
            match frame::read(self.socket, self.patience).await? {
                (key, fields) if key == wanted => return Ok(fields),
                (key::CLOSE, fields) => return Err(code::closed(Cursor(&fields))?),
                (key::HEARTBEAT, _) => {}
                _ => return Err(Malformed.into()),
            }
        }
    }
}
