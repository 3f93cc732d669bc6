//! A connection in the stream protocol, with only the commands that a consumer needs.
//!
//! `dial` finds the node, `login` does the handshake, and the `link` then carries the `calls`.

mod calls;
mod code;
mod dial;
mod frame;
mod link;
mod login;
#[cfg(test)]
mod tests;

pub(crate) use calls::BrokerOffsets;
pub(crate) use link::{Inbox, Link, Notice};
