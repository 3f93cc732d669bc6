//! A stream that is not what it was when reading stopped.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use leveret::HealthState;
use leveret::amqp::{Publication, Queue};
use leveret::stream::Start;
use tokio::time::timeout;
use tracing::Level;

use crate::site::{Seen, Site};

crate::on_each! { [memory, native, lapin]: a_longer_stream_that_was_made_unseen_is_noticed }
crate::on_each! { [native, lapin, amqprs]: offsets_that_retention_took_are_reported }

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
    let mut was_gone = false;
    loop {
        let message = Publication::to_queue(&site.stream).body(vec![0; 2000]);
        site.broker.publish(message).await.unwrap();
        let seen = Seen::new();
        let builder = site.unnamed().start_at(Start::Offset(0)).read(&site.stream);
        let container = seen.record(builder, leveret::Message::offset).await;
        let is_gone = seen.count(1).await[0] > Some(0);
        let warning =
            warned(&site, "retention discarded offsets that were not read", "first=0 last=");
        let is_reported = is_gone && timeout(Duration::from_secs(2), warning).await.is_ok();
        container.stop().await.unwrap();
        if is_reported {
            return;
        }
        // A reader that starts in the middle of a deletion may get no warning. The next must.
        assert!(!(is_gone && std::mem::replace(&mut was_gone, true)), "no warning");
    }
}
