//! A stream that is not what it was when reading stopped.

use std::io;
use std::sync::LazyLock;

use leveret::HealthState;
use leveret::amqp::{Publication, Queue};
use leveret::stream::Start;
use tracing::Level;

use crate::site::{Seen, Site};

crate::on_each! { [memory, native, lapin]: a_longer_stream_that_was_made_unseen_is_noticed }
crate::on_each! { [native, lapin, amqprs]: offsets_that_retention_took_are_reported }
crate::on_each! { [native]: the_gap_of_a_stored_offset_is_not_reported }

/// The warnings of all tests, which each knows its own of by the name of its stream.
static WARNINGS: LazyLock<Seen<String>> = LazyLock::new(|| {
    let log = tracing_subscriber::fmt().with_max_level(Level::WARN).with_ansi(false);
    log.with_writer(|| Log).init();
    Seen::new()
});

struct Log;

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        WARNINGS.push(String::from_utf8_lossy(line).into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

async fn warned(site: &Site, text: &str, fields: &str) {
    let expected = format!("{text} stream={:?} {fields}", site.stream);
    WARNINGS.until(|lines| lines.iter().any(|line| line.contains(&expected))).await;
}

async fn a_longer_stream_that_was_made_unseen_is_noticed(mut site: Site) {
    LazyLock::force(&WARNINGS);
    site.write(0..5).await;
    let (container, seen) = site.watch(site.unnamed()).await;
    seen.are(0..5).await;
    container.pause();
    let mut health = container.watch_health();
    health.wait_for(|health| health.overall.state == HealthState::Paused).await.unwrap();
    site.remake(5..20).await;
    container.resume();
    seen.are(0..20).await;
    warned(&site, "the stream was deleted and made again", "reached=5").await;
    container.stop().await.unwrap();
}

async fn offsets_that_retention_took_are_reported(site: Site) {
    LazyLock::force(&WARNINGS);
    let stream = Queue::stream(&site.stream).argument("x-max-length-bytes", 10_000);
    site.broker.declare(stream.argument("x-stream-max-segment-size-bytes", 1000)).await.unwrap();
    // Retention runs in the background, so this writes until a reader finds the first one gone.
    loop {
        let message = Publication::to_queue(&site.stream).body(vec![0; 2000]);
        site.broker.publish(message).await.unwrap();
        let seen = Seen::new();
        let builder = site.unnamed().start_at(Start::Offset(0)).read(&site.stream);
        let container = seen.record(builder, leveret::Message::offset).await;
        let is_gone = seen.count(1).await[0] > Some(0);
        if is_gone {
            warned(&site, "retention discarded offsets that were not read", "first=0 last=").await;
            return container.stop().await.unwrap();
        }
        container.stop().await.unwrap();
    }
}

/// Each stored offset takes up an offset, which the next reader is not sent.
async fn the_gap_of_a_stored_offset_is_not_reported(site: Site) {
    LazyLock::force(&WARNINGS);
    for numbers in [0..3, 3..6, 6..9] {
        site.write(numbers.clone()).await;
        let (container, seen) = site.watch(site.named()).await;
        seen.are(numbers.clone()).await;
        container.stop().await.unwrap();
    }
    let warnings = WARNINGS.count(0).await;
    assert_eq!(warnings.iter().find(|line| line.contains(&site.stream)), None);
}
