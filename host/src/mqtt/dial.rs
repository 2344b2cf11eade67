//! Opens the byte stream to the broker.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::config::MqttBroker;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub async fn dial(broker: &MqttBroker) -> io::Result<Box<dyn Stream>> {
    if broker.address.tls {
        return Err(io::Error::other("this build cannot speak TLS to an MQTT broker"));
    }
    let socket = TcpStream::connect((broker.address.host.as_str(), broker.address.port)).await?;
    socket.set_nodelay(true)?;
    Ok(Box::new(socket))
}
