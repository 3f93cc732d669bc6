//! Any bytes as a string, and back.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

/// U+FDD0, which Unicode sets aside for use inside a program.
const MARK: &str = "\u{fdd0}";
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// The form in which a handler sees a string of the protocol.
///
/// Text stays as it is. Bytes that are not UTF-8, hold a NUL or begin with U+FDD0 become U+FDD0
/// followed by their percent-encoding.
///
/// ```
/// # use leveret_core::backend::transport::{escape, unescape};
/// assert_eq!(escape("café".as_bytes()), "café");
/// assert_eq!(escape(b"caf\xe9"), "\u{fdd0}caf%E9");
/// assert_eq!(*unescape("\u{fdd0}caf%E9".as_bytes()), *b"caf\xe9");
/// ```
pub fn escape(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) if !text.starts_with(MARK) && !bytes.contains(&0) => text.into(),
        _ => format!("{MARK}{}", percent_encode(bytes, ESCAPED)).into(),
    }
}

/// The bytes that [`escape`] was given.
pub fn unescape(text: &[u8]) -> Cow<'_, [u8]> {
    text.strip_prefix(MARK.as_bytes()).map_or(text.into(), |rest| percent_decode(rest).into())
}

/// Which way a frame travels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    /// From the broker to the client.
    In,
    Out,
}

impl Direction {
    #[inline]
    pub(super) fn convert(self, bytes: &[u8]) -> Cow<'_, [u8]> {
        match self {
            // Nearly all text is, and this takes one pass.
            _ if bytes.iter().fold(true, |all, byte| all & matches!(byte, 1..0x80)) => bytes.into(),
            Self::In => match escape(bytes) {
                Cow::Borrowed(_) => bytes.into(),
                Cow::Owned(text) => text.into_bytes().into(),
            },
            Self::Out => unescape(bytes),
        }
    }
}
