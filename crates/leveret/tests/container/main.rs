//! How the container behaves, seen through the public API. [`harness`] says how to add a test.

#[macro_use]
mod harness;

mod acks;
mod breaker;
mod consumer;
mod credentials;
mod failures;
mod flow;
mod interop;
mod layouts;
mod network;
mod odd_bytes;
mod ordering;
mod parking;
mod prefetch;
mod properties;
mod publisher;
mod recovery;
mod reliability;
mod replay;
mod scaling;
mod secure;
mod spring;
mod sprints;
mod start;
mod stop;
