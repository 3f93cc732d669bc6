//! The `leveret` binary, from the outside.
#![cfg(unix)]

mod check;
mod parked;
mod run;
mod site;
