//! The standard properties of a message.

/// The standard properties of a message, apart from its headers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Properties {
    /// The media type of the body.
    pub content_type: Option<String>,
    /// The compression or the character set of the body.
    pub content_encoding: Option<String>,
    /// Whether the message outlives a restart of the broker: delivery mode 2.
    pub persistent: bool,
    /// The rank in a priority queue.
    pub priority: Option<u8>,
    /// Ties a reply to its request.
    pub correlation_id: Option<String>,
    /// Where a reply should go.
    pub reply_to: Option<String>,
    /// How long the message may wait in a queue, in milliseconds.
    pub expiration: Option<String>,
    /// The producer's name for this message.
    pub message_id: Option<String>,
    /// When it was made, in seconds since the Unix epoch.
    pub timestamp: Option<u64>,
    /// The protocol's `type`: the producer's name for this kind of message.
    pub kind: Option<String>,
    /// The user who published it. The broker refuses any other name.
    pub user_id: Option<String>,
    /// The application that published it.
    pub app_id: Option<String>,
    /// Reserved by the protocol.
    pub cluster_id: Option<String>,
}

impl Properties {
    pub(super) fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        [
            &mut self.content_type,
            &mut self.content_encoding,
            &mut self.correlation_id,
            &mut self.reply_to,
            &mut self.expiration,
            &mut self.message_id,
            &mut self.kind,
            &mut self.user_id,
            &mut self.app_id,
            &mut self.cluster_id,
        ]
        .into_iter()
        .flatten()
    }

    /// The text properties that are set, by name.
    pub(crate) fn texts(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [
            ("content_type", &self.content_type),
            ("content_encoding", &self.content_encoding),
            ("correlation_id", &self.correlation_id),
            ("reply_to", &self.reply_to),
            ("expiration", &self.expiration),
            ("message_id", &self.message_id),
            ("type", &self.kind),
            ("user_id", &self.user_id),
            ("app_id", &self.app_id),
            ("cluster_id", &self.cluster_id),
        ]
        .into_iter()
        .filter_map(|(name, text)| Some((name, text.as_deref()?)))
    }
}
