//! One connection, with the deadlines and the clean-up that the client lacks.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use leveret_core::backend::{BackendError, ErrorKind, Result, async_trait};
use leveret_core::stream::{OffsetStore, StoreError};
use rabbitmq_stream_client::error::ClientError;
use rabbitmq_stream_client::types::{Broker, ResponseCode};
use rabbitmq_stream_client::{Client, ClientOptions};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_READ_BACK_PAUSE: Duration = Duration::from_millis(200);

pub(crate) struct Link {
    pub(crate) client: Client,
    pub(crate) heartbeat: Duration,
}

impl Link {
    pub(crate) async fn connect(options: ClientOptions, heartbeat: u16) -> Result<Self> {
        let heartbeat = Duration::from_secs(heartbeat.into());
        // Spawned, so that a connection is closed even if the caller has gone, and since the
        // client panics on a key file without a key.
        let connecting = tokio::spawn(async move {
            Ok(Self { client: answer(heartbeat, Client::connect(options)).await?, heartbeat })
        });
        connecting.await.unwrap_or_else(|panic| {
            let text = format!("{panic}; check the TLS files, and that the key is in PKCS #8");
            Err(BackendError::new(ErrorKind::PreconditionFailed, text))
        })
    }

    pub(crate) async fn call<T>(
        &self,
        call: impl Future<Output = Result<T, ClientError>>,
    ) -> Result<T> {
        answer(self.heartbeat, call).await
    }

    /// The node that leads `stream`.
    pub(crate) async fn leader(&self, stream: &str) -> Result<Broker> {
        // The client drops the reason why a stream has no leader. This request keeps it.
        let found = self.call(self.client.metadata(vec![stream.into()])).await?.remove(stream);
        if let Some(metadata) = found.filter(|found| found.response_code == ResponseCode::Ok) {
            return Ok(metadata.leader);
        }
        self.offset("leveret", stream).await?;
        Err(refusal(&ResponseCode::StreamNotAvailable))
    }

    pub(crate) async fn is_to(&self, node: &Broker) -> bool {
        let advertised = self.client.connection_properties().await;
        advertised.get("advertised_host") == Some(&node.host)
            && advertised.get("advertised_port") == Some(&node.port.to_string())
    }

    pub(crate) async fn offset(&self, name: &str, stream: &str) -> Result<Option<u64>> {
        self.call(async {
            match self.client.query_offset(name.into(), stream).await {
                Err(ClientError::RequestError(ResponseCode::OffsetNotFound)) => Ok(None),
                other => other.map(Some),
            }
        })
        .await
    }

    pub(crate) async fn close(&self) {
        close(&self.client).await;
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.client.is_closed(), Handle::try_current()) {
            let client = self.client.clone();
            runtime.spawn(async move { close(&client).await });
        }
    }
}

async fn close(client: &Client) {
    timeout(CLOSE_TIMEOUT, client.close()).await.ok();
    // A close that failed leaves the heartbeat task running.
    client.set_heartbeat(0).await;
}

/// The offsets that the broker keeps inside each stream.
pub(crate) struct BrokerOffsets(pub(crate) Arc<Link>);

#[async_trait]
impl OffsetStore for BrokerOffsets {
    async fn load(&self, name: &str, stream: &str) -> Result<Option<u64>, StoreError> {
        Ok(self.0.offset(name, stream).await?)
    }

    /// The broker does not answer a store, so this reads the offset until it is there.
    async fn store(&self, name: &str, stream: &str, offset: u64) -> Result<(), StoreError> {
        let Self(link) = self;
        link.call(link.client.store_offset(name, stream, offset)).await?;
        let mut pause = Duration::from_millis(1);
        while link.offset(name, stream).await? < Some(offset) {
            sleep(pause).await;
            pause = MAX_READ_BACK_PAUSE.min(pause * 2);
        }
        Ok(())
    }
}

/// Waits two heartbeat periods, as for a silent peer in AMQP.
async fn answer<T>(
    heartbeat: Duration,
    call: impl Future<Output = Result<T, ClientError>>,
) -> Result<T> {
    let limit = 2 * heartbeat;
    let answered = timeout(limit, call).await.map_err(|_| {
        let text = format!("the stream connection did not answer within {limit:?}");
        BackendError::new(ErrorKind::TimedOut, text)
    })?;
    answered.map_err(classify)
}

pub(crate) fn classify(error: ClientError) -> BackendError {
    let (kind, remedy) = match &error {
        ClientError::RequestError(code) => return refusal(code),
        ClientError::Io(cause) => match cause.kind() {
            io::ErrorKind::ConnectionRefused => {
                (ErrorKind::Connection, "; is the plugin rabbitmq_stream on, at this port?")
            }
            io::ErrorKind::NotFound | io::ErrorKind::InvalidData => {
                (ErrorKind::PreconditionFailed, "; check the TLS files and the port")
            }
            _ => (ErrorKind::Connection, ""),
        },
        _ => (ErrorKind::Connection, ""),
    };
    BackendError::new(kind, format!("{error}{remedy}")).with_source(error)
}

pub(crate) fn refusal(code: &ResponseCode) -> BackendError {
    use ResponseCode::*;
    let (kind, text) = match code {
        StreamDoesNotExist => (ErrorKind::NotFound, "there is no stream of that name"),
        StreamNotAvailable => (ErrorKind::Channel, "the stream has no leader at present"),
        AuthenticationFailure | AuthenticationFailureLoopback | VirtualHostAccessFailure => {
            (ErrorKind::Login, "the broker refused the user, the password or the virtual host")
        }
        AccessRefused => (ErrorKind::AccessRefused, "the user has no right to read the stream"),
        PreconditionFailed => (ErrorKind::PreconditionFailed, "the broker refused the properties"),
        _ => (ErrorKind::Channel, "the broker refused the request"),
    };
    BackendError::new(kind, format!("{text} ({code:?})"))
}
