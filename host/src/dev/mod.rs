//! What `mqferry dev` adds to the bridge. The end-to-end tests run on the same brokers.

mod kafka;
mod mqtt;
mod scratch;
mod tour;

pub use kafka::MockKafka;
pub use mqtt::EmbeddedMqtt;
pub use scratch::Scratch;
pub use tour::Tour;

/// A thread for one server. Dropping it closes the server's sockets.
fn runtime(name: &str) -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).thread_name(name).enable_all().build()
}
