//! What an operator sees: the log, metrics and status.

pub mod log;
pub mod message;
pub mod metrics;
pub mod status;
pub mod tap;
