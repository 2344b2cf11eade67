//! The boundary between the host and a plugin. Plugin authors use none of it directly.
//!
//! A library exports two symbols: a bare version number, which any host can read, and abi_stable's header, which
//! carries the layouts. Version 1 is frozen. The ABI grows by further symbols with tables of their own.

#![allow(unsafe_code, missing_docs)]

mod export;
mod glue;
mod v1;

pub use abi_stable::library::LibHeader;
pub use export::{Exports, header};
pub use glue::{adapt, kinds};
pub use v1::*;

/// The value of the symbol [`VERSION_SYMBOL`].
pub const VERSION: u32 = 1;
pub const VERSION_SYMBOL: &str = "MQFERRY_ABI_VERSION";
pub const HEADER_SYMBOL: &str = "MQFERRY_PLUGIN_V1";
