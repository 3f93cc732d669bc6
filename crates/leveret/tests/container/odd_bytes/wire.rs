//! A client of a few lines, to send and see the very bytes that no library would.

use std::io::{Read, Write};
use std::net::TcpStream;

use leveret::backend::Endpoint;

use crate::harness::{Lab, secs};

pub(super) fn short(bytes: &[u8]) -> Vec<u8> {
    [&[u8::try_from(bytes.len()).unwrap()], bytes].concat()
}

pub(super) fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// A header whose value has a length.
pub(super) fn field(name: &[u8], kind: u8, value: &[u8]) -> Vec<u8> {
    [short(name), vec![kind], long(value)].concat()
}

/// A content header with these headers and this correlation id.
pub(super) fn properties(headers: &[u8], correlation_id: &[u8], body: &[u8]) -> Vec<u8> {
    let size = (body.len() as u64).to_be_bytes();
    [&[0, 60, 0, 0], &size[..], &[0x24, 0], &long(headers), &short(correlation_id)].concat()
}

pub(super) struct Wire(TcpStream);

impl Wire {
    /// Logs in, and opens channel 1 with confirms.
    pub(super) fn to(lab: &Lab) -> Self {
        let to: Endpoint = lab.url().parse().unwrap();
        let mut wire = Self(TcpStream::connect((&*to.host, to.port)).unwrap());
        wire.0.set_read_timeout(Some(secs(60))).unwrap();
        wire.0.write_all(b"AMQP\0\0\x09\x01").unwrap();
        wire.receive();
        let login = long(format!("\0{}\0{}", to.username, to.password()).as_bytes());
        let tune = wire.call(0, &[&[0, 10, 0, 11, 0, 0, 0, 0], b"\x05PLAIN", &login, b"\x05en_US"]);
        wire.send(1, 0, &[&[0, 10, 0, 31], &tune[4..10], &[0, 0]].concat());
        wire.call(0, &[&[0, 10, 0, 40], &short(to.vhost.as_bytes()), &[0, 0]]);
        wire.call(1, &[&[0, 20, 0, 10, 0]]);
        wire.call(1, &[&[0, 85, 0, 10, 0]]);
        wire
    }

    pub(super) fn publish(&mut self, exchange: &str, key: &[u8], properties: &[u8], body: &[u8]) {
        let route = [short(exchange.as_bytes()), short(key)].concat();
        self.send(1, 1, &[&[0, 60, 0, 40, 0, 0], &route[..], &[1]].concat());
        self.send(2, 1, properties);
        self.send(3, 1, body);
        assert_eq!(self.receive()[..4], [0, 60, 0, 80], "the broker should confirm");
    }

    /// Takes a message from `queue`, and gives its content header. Nothing may follow this.
    pub(super) fn get(mut self, queue: &str) -> Vec<u8> {
        let answer = self.call(1, &[&[0, 60, 0, 70, 0, 0], &short(queue.as_bytes()), &[1]]);
        assert_eq!(answer[..4], [0, 60, 0, 71], "the queue should hold a message");
        self.receive()
    }

    fn call(&mut self, channel: u8, method: &[&[u8]]) -> Vec<u8> {
        self.send(1, channel, &method.concat());
        self.receive()
    }

    fn send(&mut self, kind: u8, channel: u8, payload: &[u8]) {
        self.0.write_all(&[&[kind, 0, channel], &long(payload)[..], &[0xce]].concat()).unwrap();
    }

    fn receive(&mut self) -> Vec<u8> {
        let mut head = [0; 7];
        self.0.read_exact(&mut head).unwrap();
        let mut payload = vec![0; u32::from_be_bytes(*head.last_chunk().unwrap()) as usize + 1];
        self.0.read_exact(&mut payload).unwrap();
        payload.pop();
        payload
    }
}
