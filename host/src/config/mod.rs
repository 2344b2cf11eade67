//! From `config.xml` to a validated [`Config`].

mod model;

pub use model::*;
