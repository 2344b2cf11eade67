//! The mqferry bridge. This library serves the `mqferry` binary and its tests, and makes no promise of stability.

#![allow(missing_docs)]

pub mod builtin;
pub mod cli;
pub mod config;
pub mod control;
pub mod delivery;
#[cfg(feature = "dev")]
pub mod dev;
pub mod home;
pub mod http;
pub mod kafka;
pub mod loader;
pub mod mqtt;
pub mod observe;
pub mod pipeline;
pub mod security;
pub mod store;
pub mod supervisor;
pub mod transfer;

/// The same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
