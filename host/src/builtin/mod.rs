//! Mappings: transformers that are built in.

/// A mapping, compiled from the config.
#[derive(Debug, PartialEq)]
pub struct Mapping {}
