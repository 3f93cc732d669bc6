//! Loopback ports that stay ours while their server is down.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

/// Below the ports that the system gives to outgoing connections, and above RabbitMQ's usual ones.
const RANGE: Range<u16> = 26_000..32_000;

/// A TCP port that no other rig will pick, in any process.
#[derive(Debug)]
pub(crate) struct Port {
    pub(crate) address: SocketAddr,
    /// The UDP port of the same number serves as the lock: it is freed however we end.
    _claim: UdpSocket,
}

impl Port {
    pub(crate) fn reserve() -> io::Result<Self> {
        let claim = |_| {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(RANGE)));
            let claim = UdpSocket::bind(address).ok()?;
            TcpListener::bind(address).ok()?;
            Some(Self { address, _claim: claim })
        };
        (0..1000).find_map(claim).ok_or_else(|| io::Error::other("found no free loopback port"))
    }

    pub(crate) fn number(&self) -> u16 {
        self.address.port()
    }
}
