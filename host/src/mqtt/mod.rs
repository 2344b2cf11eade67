//! MQTT 5 and 3.1.1 as a source and as a sink.

mod connection;
mod dial;
pub mod filter;
mod link;
mod loops;
mod packet;
mod probe;
mod publisher;
mod subscriber;
mod subscriptions;

pub use connection::end_session;
pub use loops::LoopGuard;
pub use probe::Probe;
pub use publisher::Publisher;
pub use subscriber::Subscriber;
pub use subscriptions::Session;
