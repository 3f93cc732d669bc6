//! The scenario on the stream protocol.

use super::entries::{plain, spring_direct};
use super::{scenario, tasks};
use crate::contender::Contender::*;
use crate::measure::Metric::{CpuUs, Rate, RssMb};
use crate::payload::Shape;
use crate::scenario::{Queue, Scenario};
use crate::target::Reference::Peer;
use crate::target::Target;

pub(super) fn stream() -> Scenario {
    Scenario {
        queue: Queue::Stream,
        shape: Shape { bytes: 100, ..Shape::USUAL },
        backlog: tasks(5_000_000, 0.0),
        entries: vec![
            plain(LeveretStream).runs(3),
            plain(StreamLoop),
            plain(SpringDefault).runs(3),
            spring_direct(1, 10),
        ],
        targets: vec![
            Target::at_least(Rate, 0.9).times(Peer(StreamLoop)),
            Target::at_least(Rate, 1.0).times(Peer(SpringDefault)),
            Target::at_most(RssMb, 50.0),
            Target::at_most(CpuUs, 0.5).times(Peer(SpringDefault)),
        ],
        ..scenario("stream", "5 million messages of 100 bytes in a stream, an empty handler")
    }
}
