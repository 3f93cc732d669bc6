//! Standard error, which logs and a live line share, and text that is safe to show.

use std::io::{self, IsTerminal, Write};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Whatever is written through it appears above the live line.
#[derive(Clone)]
pub(crate) struct Terminal(MultiProgress);

impl Terminal {
    /// Sends leveret's logs here. The clients' own would only repeat them, unless asked for.
    pub(crate) fn install(level: Level) -> Self {
        let terminal = Self(MultiProgress::new());
        let writer = terminal.clone();
        let has_colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let logs = tracing_subscriber::fmt::layer().with_target(false).with_ansi(has_colour);
        let clients = (level == Level::TRACE).then_some(Level::DEBUG);
        tracing_subscriber::registry()
            .with(logs.log_internal_errors(false).with_writer(move || writer.clone()))
            .with(Targets::new().with_target("leveret", level).with_default(clients))
            .init();
        terminal
    }

    /// A live line, which is hidden if this is not a terminal and goes when it is dropped.
    pub(crate) fn live(&self, template: &str) -> ProgressBar {
        let style = ProgressStyle::with_template(template).expect("the template is ours");
        self.0.add(ProgressBar::no_length().with_style(style))
    }

    pub(crate) fn above<T>(&self, write: impl FnOnce() -> T) -> T {
        self.0.suspend(write)
    }

    pub(crate) fn note(&self, text: &str) {
        self.above(|| writeln!(io::stderr(), "{text}").ok());
    }
}

impl Write for Terminal {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.above(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Whether a terminal would act on `c` instead of showing it: controls, and overrides of direction.
pub(crate) fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line, with its control codes spelled out.
pub(crate) fn line(text: &str) -> String {
    escape(text, &[])
}

/// The same, but with its lines and tabs.
pub(crate) fn block(text: &str) -> String {
    escape(&text.replace("\r\n", "\n"), &['\n', '\t'])
}

fn escape(text: &str, kept: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match is_active(c) && !kept.contains(&c) {
            true => safe.extend(c.escape_default()),
            false => safe.push(c),
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spells_out_what_a_terminal_would_act_on() {
        let text = "é\x1b[2J\u{9b}\u{202e}\r\x07\tb\r\n";
        assert_eq!(line(text), r"é\u{1b}[2J\u{9b}\u{202e}\r\u{7}\tb\r\n");
        assert_eq!(block(text), "é\\u{1b}[2J\\u{9b}\\u{202e}\\r\\u{7}\tb\n");
    }
}
