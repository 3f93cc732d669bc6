//! Compressed bodies.

use std::io::{self, Cursor, Read};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};

use super::PostProcessor;
use crate::{Failure, Message};

/// Unpacks a body whose content encoding starts with `gzip`, `deflate` or `zip`, as Spring
/// writes them, and leaves the rest of the encoding. Other messages pass unchanged.
///
/// A body that is corrupt or unpacks past the limit is a permanent failure.
#[derive(Clone, Copy, Debug)]
pub struct Decompress {
    limit: u64,
}

impl Default for Decompress {
    /// With a limit of 100 MiB.
    fn default() -> Self {
        Self::up_to(100 << 20)
    }
}

impl Decompress {
    /// With a limit on the unpacked size.
    pub fn up_to(bytes: u64) -> Self {
        Self { limit: bytes }
    }

    fn unpack(self, reader: impl Read) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        if reader.take(self.limit.saturating_add(1)).read_to_end(&mut body)? as u64 > self.limit {
            return Err(io::Error::other(format!("it passes the limit of {} bytes", self.limit)));
        }
        Ok(body)
    }

    fn unzip(self, body: &[u8]) -> io::Result<Vec<u8>> {
        let mut archive = zip::ZipArchive::new(Cursor::new(body))?;
        match archive.len() {
            1 => self.unpack(archive.by_index(0)?),
            entries => Err(io::Error::other(format!("it has {entries} entries, not one"))),
        }
    }
}

impl PostProcessor for Decompress {
    fn process(&self, message: Message) -> Result<Option<Message>, Failure> {
        let encoding = message.properties().content_encoding.unwrap_or_default();
        let (format, rest) = encoding.split_once([',', ':']).unwrap_or((&encoding, ""));
        let format = format.trim().to_ascii_lowercase();
        let body = match format.as_str() {
            "gzip" => self.unpack(MultiGzDecoder::new(message.body())),
            "deflate" => self.unpack(ZlibDecoder::new(message.body())),
            "zip" => self.unzip(message.body()),
            _ => return Ok(Some(message)),
        };
        let unpacked =
            |error| Failure::permanent(format!("cannot unpack the {format} body: {error}"));
        let body = body.map_err(unpacked)?;
        Ok(Some(message.edit(|message| {
            message.body = body.into();
            message.headers.remove("springAutoDecompress");
            let rest = Some(rest.trim()).filter(|rest| !rest.is_empty());
            message.properties.content_encoding = rest.map(Into::into);
        })))
    }
}
