//! How the container behaves, seen through the public API. [`harness`] says how to add a test.

#[macro_use]
mod harness;

mod acks;
