//! The logs of the whole process, since clients also log from threads of their own.

use std::io;
use std::sync::{Arc, Once, Weak};

use parking_lot::Mutex;
use tracing_subscriber::filter::{LevelFilter, dynamic_filter_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{fmt, registry};

static CAPTURES: Mutex<Vec<Weak<Mutex<String>>>> = Mutex::new(Vec::new());

/// Gathers logs of every level while it lives, those of other tests too.
pub(crate) struct Capture(Arc<Mutex<String>>);

impl Capture {
    pub(crate) fn start() -> Self {
        install();
        let text = Arc::default();
        CAPTURES.lock().push(Arc::downgrade(&text));
        Self(text)
    }

    pub(crate) fn text(&self) -> String {
        self.0.lock().clone()
    }
}

struct ToCaptures;

impl io::Write for ToCaptures {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        for text in CAPTURES.lock().iter().filter_map(Weak::upgrade) {
            text.lock().push_str(&String::from_utf8_lossy(line));
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn install() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let level = std::env::var("LEVERET_TEST_LOG").map_or(Ok(LevelFilter::OFF), |l| l.parse());
        let shown = fmt::layer().with_test_writer().with_filter(level.expect("a log level"));
        let capturing =
            dynamic_filter_fn(|_, _| CAPTURES.lock().iter().any(|c| c.strong_count() > 0));
        let captured = fmt::layer().with_ansi(false).with_writer(|| ToCaptures);
        registry().with(shown).with(captured.with_filter(capturing)).init();
    });
}
