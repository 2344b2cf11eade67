//! The mqferry bridge. This library serves the `mqferry` binary and its tests, and makes no promise of stability.

#![allow(missing_docs)]

pub mod builtin;
pub mod cli;
pub mod config;
#[cfg(feature = "dev")]
pub mod dev;
pub mod home;
pub mod loader;
pub mod transfer;
