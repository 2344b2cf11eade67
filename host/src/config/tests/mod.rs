//! Tests of reading a config.
