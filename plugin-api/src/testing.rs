//! Runs a transformer through the ABI with no broker.
