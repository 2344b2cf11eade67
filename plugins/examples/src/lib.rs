//! The examples plugin.
