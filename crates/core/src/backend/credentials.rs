//! Logins that change over time.

use std::error::Error;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use secrecy::SecretString;

use super::{BackendError, ErrorKind, Result};

const PATIENCE: Duration = Duration::from_secs(15);

/// A user name with its password or token. `Debug` does not show the secret.
#[derive(Clone, Debug)]
#[must_use]
pub struct Credentials {
    pub(super) username: String,
    pub(super) password: SecretString,
    pub(super) lifetime: Option<Duration>,
}

impl Credentials {
    /// Credentials that do not expire. Neither part is escaped.
    pub fn new(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self { username: username.into(), password: password.into().into(), lifetime: None }
    }

    /// Says how long from now the secret is valid. A callback that gave it is asked again after
    /// half that time, and the open connection goes on with the new secret.
    pub fn valid_for(mut self, lifetime: Duration) -> Self {
        self.lifetime = Some(lifetime);
        self
    }
}

/// A callback that gives [`Credentials`].
#[derive(Clone)]
pub struct CredentialSource(
    Arc<dyn Fn() -> BoxFuture<'static, Result<Credentials, String>> + Send + Sync>,
);

impl CredentialSource {
    /// Wraps `fetch`. The text of its errors appears in logs and in health.
    pub fn new<F, E>(fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        Self(Arc::new(move || fetch().map(|got| got.map_err(|e| e.into().to_string())).boxed()))
    }

    /// A failure counts as one to connect, so it is tried again.
    pub(super) async fn fetch(&self) -> Result<Credentials> {
        let call = AssertUnwindSafe(async { (self.0)().await }).catch_unwind();
        let problem = match tokio::time::timeout(PATIENCE, call).await {
            Ok(Ok(Ok(credentials))) => return Ok(credentials),
            Ok(Ok(Err(error))) => format!("failed: {error}"),
            Ok(Err(_)) => "panicked".into(),
            Err(_) => format!("did not answer within {PATIENCE:?}"),
        };
        let text = format!("the credentials callback {problem}");
        Err(BackendError::new(ErrorKind::Connection, text))
    }
}

impl fmt::Debug for CredentialSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CredentialSource")
    }
}
