//! Connecting to a node, and finding the one that leads a stream.

use leveret_core::backend::{BackendError, Endpoint, ErrorKind, Result};
use rabbitmq_stream_client::types::Broker;
use rabbitmq_stream_client::{ClientOptions, TlsConfiguration};
use rustls::crypto::aws_lc_rs;

use crate::Native;
use crate::link::Link;

const BALANCER_ATTEMPTS: usize = 20;

impl Native {
    /// Connects to `node`, or else to the endpoint's host.
    pub(crate) async fn dial(&self, endpoint: &Endpoint, node: Option<&Broker>) -> Result<Link> {
        let tls = self.tls_configuration(endpoint)?;
        let endpoint = endpoint.refreshed().await?;
        let default_port = if matches!(tls, TlsConfiguration::Disabled) { 5552 } else { 5551 };
        let (host, port) = match node {
            Some(node) => (node.host.as_str(), node.port as u16),
            None => (endpoint.host.trim_matches(['[', ']']), self.port.unwrap_or(default_port)),
        };
        let options = ClientOptions::builder()
            .host(host)
            .port(port)
            .user(&endpoint.username)
            .password(endpoint.password())
            .v_host(&endpoint.vhost)
            .heartbeat(endpoint.heartbeat.into())
            .client_provided_name(endpoint.connection_name.clone())
            .tls(tls);
        Link::connect(options.build(), endpoint.heartbeat).await.map_err(|cause| {
            let text = format!("no stream connection to {host}:{port}: {cause}");
            BackendError::new(cause.kind(), text)
        })
    }

    /// Connects to the leader of `stream`. A replica may lag behind a stored offset, and would
    /// then look like a new, shorter stream.
    pub(crate) async fn dial_leader(&self, endpoint: &Endpoint, stream: &str) -> Result<Link> {
        for _ in 0..BALANCER_ATTEMPTS {
            let link = self.dial(endpoint, None).await?;
            let leader = link.leader(stream).await?;
            if link.is_to(&leader).await {
                return Ok(link);
            }
            link.close().await;
            if !self.load_balanced {
                return self.dial(endpoint, Some(&leader)).await;
            }
        }
        let text = format!(
            "{BALANCER_ATTEMPTS} connections through the load balancer missed the leader of \
             {stream:?}; have it spread connections over all nodes"
        );
        Err(BackendError::new(ErrorKind::Connection, text))
    }

    fn tls_configuration(&self, endpoint: &Endpoint) -> Result<TlsConfiguration> {
        let refuse = |text| BackendError::new(ErrorKind::PreconditionFailed, text);
        if endpoint.external_login {
            return Err(refuse("the stream client cannot log in by certificate; give a password"));
        }
        let authority = self.authority.as_deref().or_else(|| endpoint.tls.as_ref()?.ca_file());
        let identity = self.identity.as_ref().map(|(chain, key)| (&**chain, &**key));
        let Some(authority) = authority else {
            // The password must not go in the clear to a broker that is otherwise reached by TLS.
            if endpoint.tls.is_some() || identity.is_some() {
                return Err(refuse("TLS is wanted, so give the authorities with `Native::tls`"));
            }
            return Ok(TlsConfiguration::Disabled);
        };
        // The client panics if rustls has two providers built in and the process has chosen none.
        aws_lc_rs::default_provider().install_default().ok();
        let mut tls = TlsConfiguration::builder().add_root_certificates(authority);
        if let Some((chain, key)) = identity.or_else(|| endpoint.tls.as_ref()?.identity()) {
            tls = tls.add_client_certificates_keys(chain, key);
        }
        tls.build().map_err(refuse)
    }
}
