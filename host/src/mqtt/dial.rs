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
