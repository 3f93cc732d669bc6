//! Connecting to a node, and finding the one that leads a stream.

use std::time::Duration;

use leveret_core::backend::{BackendError, Endpoint, ErrorKind, Result};
use tokio::time::timeout;

use super::frame::silence;
use super::login::login;
use super::{Inbox, Link};
use crate::Native;

const BALANCER_ATTEMPTS: usize = 20;

/// A node's address for the stream protocol.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Node {
    pub(super) host: String,
    pub(super) port: u16,
}

impl Native {
    /// Connects to the endpoint's host.
    pub(crate) async fn dial(&self, endpoint: &Endpoint) -> Result<(Link, Inbox)> {
        let port = self.port.unwrap_or(if endpoint.tls.is_some() { 5551 } else { 5552 });
        connect(endpoint, Node { host: endpoint.host.clone(), port }).await
    }

    /// Connects to the leader of `stream`. A replica may lag behind a stored offset, and would
    /// then look like a new, shorter stream.
    pub(crate) async fn dial_leader(
        &self,
        endpoint: &Endpoint,
        stream: &str,
    ) -> Result<(Link, Inbox)> {
        for _ in 0..BALANCER_ATTEMPTS {
            let (link, inbox) = self.dial(endpoint).await?;
            let leader = link.leader(stream).await;
            if leader.as_ref().is_ok_and(|leader| link.node.as_ref() == Some(leader)) {
                return Ok((link, inbox));
            }
            link.close().await;
            let leader = leader?;
            if !self.load_balanced {
                return connect(endpoint, leader).await;
            }
        }
        let text = format!(
            "{BALANCER_ATTEMPTS} connections through the load balancer missed the leader of \
             {stream:?}; have it spread connections over all nodes"
        );
        Err(BackendError::new(ErrorKind::Connection, text))
    }
}

/// Connects to `node` with the endpoint's TLS and login.
async fn connect(endpoint: &Endpoint, node: Node) -> Result<(Link, Inbox)> {
    let mut endpoint = endpoint.refreshed().await?;
    (endpoint.host, endpoint.port) = (node.host, node.port);
    let attempt = async {
        let mut socket = endpoint.open_socket().await?;
        let node = login(&mut socket, &endpoint).await?;
        Ok(Link::start(socket, node, Duration::from_secs(endpoint.heartbeat.into())))
    };
    let limit = endpoint.connect_timeout;
    timeout(limit, attempt).await.unwrap_or_else(|_| Err(silence(limit))).map_err(|cause| {
        let Endpoint { host, port, .. } = &endpoint;
        let hint = match cause.kind() {
            ErrorKind::Connection => "; is the plugin rabbitmq_stream on, at this port?",
            _ => "",
        };
        let text = format!("no stream connection to {host}:{port}: {cause}{hint}");
        BackendError::new(cause.kind(), text)
    })
}
