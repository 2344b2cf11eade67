//! End-to-end tests: the real binary and really loaded libraries, between brokers on real sockets.
//!
//! `docs/testing.md` says how to run them, and `support` what a test has to work with.

#![allow(clippy::unwrap_used)]

mod acks;
mod crashes;
mod dead_letters;
mod dev;
mod failures;
mod fidelity;
mod forwarding;
mod harness;
mod kafka_to_kafka;
mod loader;
mod loops;
mod mappings;
mod observing;
mod outages;
mod plugin_authors;
mod reload;
mod scale_out;
mod secured;
mod sessions;
mod shutdown;
mod spool;
mod start;
mod support;
mod swaps;
mod toggle;
mod topics;
mod transfer;
