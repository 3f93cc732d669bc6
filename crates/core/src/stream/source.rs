//! Opening a feed, by whichever protocol was chosen.

use std::sync::Arc;

use super::Streams;
use super::protocol::{AmqpFeed, Feed, Request};
use crate::backend::{Connection, Endpoint, Result};

/// The node that a container is connected to.
pub(super) struct Source {
    pub(super) connection: Arc<dyn Connection>,
    pub(super) endpoint: Endpoint,
}

#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    /// To read what the user wants, in this group if there is one.
    Read(Option<&'a str>),
    /// To see what the stream holds.
    Survey,
}

impl Source {
    pub(super) async fn open(
        &self,
        options: &Streams,
        stream: &str,
        purpose: Purpose<'_>,
    ) -> Result<Box<dyn Feed>> {
        let (Self { connection, endpoint }, super_stream) = (self, options.super_stream.as_deref());
        let (group, is_survey) = match purpose {
            Purpose::Read(group) => (group, false),
            Purpose::Survey => (None, true),
        };
        let request = Request { stream, super_stream, group, is_survey, endpoint, connection };
        match &options.protocol {
            Some(protocol) => protocol.open(request).await,
            None => Ok(Box::new(AmqpFeed::new(request))),
        }
    }
}
