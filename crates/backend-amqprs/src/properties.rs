//! A delivery's properties and headers, decoded when they are first wanted.
//!
//! Most handlers never ask, and decoding makes two allocations for each header.

use std::sync::OnceLock;

use amqprs::{BasicProperties, FieldValue};

#[derive(Default)]
pub(crate) struct LazyProperties {
    encoded: Box<[u8]>,
    decoded: OnceLock<Box<BasicProperties>>,
}

impl LazyProperties {
    /// `encoded` has passed the transport, which rewrites whatever amqprs could not decode.
    pub(crate) fn new(encoded: &[u8]) -> Self {
        Self { encoded: encoded.into(), decoded: OnceLock::new() }
    }

    pub(crate) fn get(&self) -> &BasicProperties {
        self.decoded.get_or_init(|| amqp_serde::from_bytes(&self.encoded).unwrap_or_default())
    }

    /// Decodes nothing if the name is nowhere in the bytes.
    pub(crate) fn header(&self, name: &str) -> Option<&FieldValue> {
        if self.decoded.get().is_none() {
            memchr::memmem::find(&self.encoded, name.as_bytes())?;
        }
        self.get().headers()?.get(&name.try_into().ok()?)
    }
}

#[cfg(test)]
mod tests {
    use leveret_core::backend::transport::{DEFECT, Transport, Utf8Only};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;
    use crate::frame::HEADER;
    use crate::frame::tests::{frame, frames};

    /// A content type, a header with an array of each kind of value, and a timestamp.
    fn encoded() -> Vec<u8> {
        let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
        let values = [
            &b"Vt1b1B1s12u12I1234i1234f1234D12345l12345678L12345678d12345678T12345678"[..],
            b"S\0\0\0\x01sx\0\0\0\x01xF\0\0\0\x03\x01kV",
        ];
        let table = [&b"\x03allA"[..], &sized(&values.concat()), b"\x04flagt\x01"].concat();
        [&b"\xa0\x40\x04json"[..], &sized(&table), &[0; 8]].concat()
    }

    /// What the transport makes of the bytes that a broker sends.
    async fn transported(sent: Vec<u8>) -> Vec<u8> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("amqp://{}", listener.local_addr().unwrap()).parse().unwrap();
        tokio::spawn(async move { listener.accept().await?.0.write_all(&sent).await });
        let mut transport = Transport::open(&endpoint, Utf8Only::AllStrings).await.unwrap();
        let mut received = Vec::new();
        transport.read_to_end(&mut received).await.unwrap();
        received
    }

    #[test]
    fn only_a_name_that_occurs_is_worth_decoding_for() {
        let lazy = LazyProperties::new(b"\x20\0\0\0\0\x07\x04flagt\x01");
        assert_eq!((lazy.header("other"), lazy.decoded.get().is_some()), (None, false));
        assert_eq!((lazy.header("fla"), lazy.header("flag")), (None, Some(&FieldValue::t(true))));
    }

    #[tokio::test]
    async fn whatever_passes_the_transport_can_be_decoded() {
        let mut random = fastrand::Rng::with_seed(1);
        let damaged = (0..20_000).flat_map(|_| {
            let mut bytes = encoded();
            for _ in 0..random.usize(..3) {
                let at = random.usize(..bytes.len());
                bytes[at] = random.u8(..);
            }
            bytes.resize(random.usize(..bytes.len() * 8).min(bytes.len() + 1), 0);
            frame(HEADER, 1, &[&[0, 60][..], &[0; 10], &bytes].concat())
        });
        let received = transported(damaged.collect()).await;
        let is_whole = frames(&received).map(|header| {
            let encoded = &header.payload()[12..];
            amqp_serde::from_bytes::<BasicProperties>(encoded).unwrap();
            LazyProperties::new(encoded).header(DEFECT).is_none()
        });
        let (whole, salvaged): (Vec<_>, Vec<_>) = is_whole.partition(|is_whole| *is_whole);
        assert_eq!(whole.len() + salvaged.len(), 20_000);
        assert!(whole.len().min(salvaged.len()) > 1000);
    }
}
