//! End-to-end tests: the real binary and really loaded libraries, between brokers on real sockets.
//!
//! `docs/testing.md` says how to run them, and `support` what a test has to work with.

#![allow(clippy::unwrap_used)]

mod harness;
mod loader;
mod mappings;
mod plugin_authors;
mod secured;
mod support;
mod transfer;
