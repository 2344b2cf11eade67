//! Opens the byte stream to the broker.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::config::MqttBroker;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub async fn dial(broker: &MqttBroker) -> io::Result<Box<dyn Stream>> {
    let socket = TcpStream::connect((broker.address.host.as_str(), broker.address.port)).await?;
    socket.set_nodelay(true)?;
    if broker.address.tls {
        return Ok(Box::new(broker.tls.connect(&broker.address.host, socket).await.map_err(io::Error::other)?));
    }
    Ok(Box::new(socket))
}

/// Adds what to do about a failure to connect.
pub fn explain(cause: String, broker: &MqttBroker) -> String {
    const ADVICE: [(&str, &str); 4] = [
        ("Connection refused", "nothing listens there; start the broker, or correct <url>"),
        ("lookup address", "the name is not known; correct <url>"),
        ("user name or password", "check <username> and <password>"),
        ("not authorized", "check <username> and <password>, and that client ids may start with mqferry-"),
    ];
    const HANG_UPS: [&str; 3] = ["alert", "EOF", "closed the connection"];
    match ADVICE.iter().find(|(sign, _)| cause.contains(sign)) {
        Some((_, advice)) => format!("{advice} ({cause})"),
        // In TLS 1.3 a client is refused only after its handshake, and the alert is often lost in the reset.
        None if broker.address.tls
            && HANG_UPS.iter().any(|sign| cause.contains(sign))
            && !cause.contains("<keystore>") =>
        {
            format!("the broker hung up; check whether it wants a client certificate in <keystore> ({cause})")
        }
        _ => cause,
    }
}
