//! What an operator sees: the log, metrics and status.

pub mod log;
pub mod metrics;
pub mod status;
