//! Kafka records to and from files and pipes.

pub mod cell;
pub mod lines;
