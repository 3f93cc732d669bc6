//! Who takes part.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Contender {
    /// leveret with only the range set.
    LeveretLapin,
    LeveretAmqprs,
    /// leveret on its default client, at a fixed concurrency.
    LeveretFixed,
    /// leveret on the in-memory broker, on one thread.
    LeveretMemory,
    /// leveret on the stream protocol.
    LeveretStream,
    /// A hand-written loop on the stream client.
    StreamLoop,
    /// A hand-written loop with one cumulative ack per 64 messages.
    LapinBatch,
    AmqprsBatch,
    /// A hand-written loop that acks each message.
    LapinEach,
    AmqprsEach,
    /// Spring AMQP with only the range set.
    SpringDefault,
    /// Spring AMQP with the range set, adding consumers as fast as it can.
    SpringEager,
    SpringTuned,
    ShoveDefault,
    ShoveTuned,
}

/// The program that plays a contender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Program {
    /// One of this package's, by name.
    Own(&'static str),
    Spring,
    Shove,
}

impl Contender {
    pub(crate) const ALL: [Self; 15] = [
        Self::LeveretLapin,
        Self::LeveretAmqprs,
        Self::LeveretFixed,
        Self::LeveretMemory,
        Self::LeveretStream,
        Self::StreamLoop,
        Self::LapinBatch,
        Self::AmqprsBatch,
        Self::LapinEach,
        Self::AmqprsEach,
        Self::SpringDefault,
        Self::SpringEager,
        Self::SpringTuned,
        Self::ShoveDefault,
        Self::ShoveTuned,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::LeveretLapin => "leveret-lapin",
            Self::LeveretAmqprs => "leveret-amqprs",
            Self::LeveretFixed => "leveret-fixed",
            Self::LeveretMemory => "leveret-memory",
            Self::LeveretStream => "leveret-stream",
            Self::StreamLoop => "stream-loop",
            Self::LapinBatch => "lapin-batch",
            Self::AmqprsBatch => "amqprs-batch",
            Self::LapinEach => "lapin-each",
            Self::AmqprsEach => "amqprs-each",
            Self::SpringDefault => "spring-default",
            Self::SpringEager => "spring-eager",
            Self::SpringTuned => "spring-tuned",
            Self::ShoveDefault => "shove-default",
            Self::ShoveTuned => "shove-tuned",
        }
    }

    pub(crate) fn program(self) -> Program {
        match self {
            Self::SpringDefault | Self::SpringEager | Self::SpringTuned => Program::Spring,
            Self::ShoveDefault | Self::ShoveTuned => Program::Shove,
            Self::LeveretLapin | Self::LeveretFixed | Self::LapinBatch | Self::LapinEach => {
                Program::Own("on-lapin")
            }
            Self::LeveretAmqprs | Self::AmqprsBatch | Self::AmqprsEach => Program::Own("on-amqprs"),
            Self::LeveretStream | Self::StreamLoop => Program::Own("on-stream"),
            Self::LeveretMemory => Program::Own("in-memory"),
        }
    }

    /// Whether it is leveret as shipped, which the targets are about.
    pub(crate) fn is_judged(self) -> bool {
        matches!(
            self,
            Self::LeveretLapin | Self::LeveretAmqprs | Self::LeveretMemory | Self::LeveretStream
        )
    }
}
