//! Opens a connection: TCP, then any proxy's tunnel, then any TLS handshake.

use std::io;

use rustls::ClientConnection;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::connection::{Connection, broken};
use super::connector::{Connector, Proxy};
use super::{clock, socket, tls};
use crate::http_url::Url;
use crate::request_error::{RequestError, RequestErrorKind};

const MAX_TUNNEL_HEAD: usize = 1 << 16;

pub async fn open(connector: &Connector) -> Result<Connection, RequestError> {
    timeout(connector.connect_timeout, open_without_timeout(connector))
        .await
        .map_err(|_| {
            let limit = humantime::format_duration(connector.connect_timeout);
            RequestErrorKind::Timeout.with_message(format!(
                "no connection to {} within {limit}",
                connector.public_url()
            ))
        })?
}

async fn open_without_timeout(connector: &Connector) -> Result<Connection, RequestError> {
    let refused = |error: io::Error| {
        RequestErrorKind::Connect.with_message(format!(
            "cannot connect to {}: {error}",
            connector.public_url()
        ))
    };
    let began = clock::now();
    let mut stream = connect(connector).await.map_err(refused)?;
    stream.set_nodelay(true).map_err(refused)?;
    socket::request_stamps(&stream);
    let mut session = None;
    if connector.base.scheme() == "https" {
        if let Some(proxy) = &connector.proxy {
            tunnel(&mut stream, &connector.base, proxy)
                .await
                .map_err(refused)?;
        }
        session = Some(handshake(&mut stream, connector).await?);
    }
    // From here on the reader watches the socket, and tokio must not be woken for each of its
    // packets.
    let stream = stream.into_std().map_err(refused)?;
    Ok(Connection::new(stream, session, began))
}

fn bare_host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

async fn connect(connector: &Connector) -> io::Result<TcpStream> {
    let url = connector
        .proxy
        .as_ref()
        .map_or(&connector.base, |proxy| &proxy.url);
    let port = url.port_or_known_default().unwrap_or(80);
    connector
        .addresses
        .connect(bare_host(url), port, connector.connect_timeout)
        .await
}

async fn tunnel(stream: &mut TcpStream, server: &Url, proxy: &Proxy) -> io::Result<()> {
    let target = format!(
        "{}:{}",
        server.host_str().unwrap_or_default(),
        server.port().unwrap_or(443)
    );
    let mut request = format!("CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n");
    if let Some(value) = proxy
        .authorization
        .as_ref()
        .and_then(|value| value.to_str().ok())
    {
        request += &format!("proxy-authorization: {value}\r\n");
    }
    request += "\r\n";
    stream.write_all(request.as_bytes()).await?;
    let mut head = Vec::new();
    while head.len() < MAX_TUNNEL_HEAD && stream.read_buf(&mut head).await? > 0 {
        match ureq_proto::parser::try_parse_response::<64>(&head).map_err(io::Error::other)? {
            Some((_, reply)) if reply.status().is_success() => return Ok(()),
            Some((_, reply)) => {
                return Err(io::Error::other(format!(
                    "the proxy answered {}",
                    reply.status()
                )));
            }
            None => {}
        }
    }
    Err(io::Error::other("the proxy did not open a tunnel"))
}

async fn handshake(
    stream: &mut TcpStream,
    connector: &Connector,
) -> Result<ClientConnection, RequestError> {
    let name = ServerName::try_from(bare_host(&connector.base).to_owned()).map_err(tls::failure)?;
    let mut session = ClientConnection::new(connector.tls.clone(), name).map_err(tls::failure)?;
    // A request is encrypted whole before its clock starts, however large it is.
    session.set_buffer_limit(None);
    let mut buffer = Vec::with_capacity(8192);
    loop {
        buffer.clear();
        while session.wants_write() {
            session.write_tls(&mut buffer).map_err(tls::failure)?;
        }
        stream.write_all(&buffer).await.map_err(broken)?;
        if !session.is_handshaking() {
            return Ok(session);
        }
        buffer.clear();
        if stream.read_buf(&mut buffer).await.map_err(broken)? == 0 {
            return Err(tls::failure(
                "the server closed the connection during the handshake",
            ));
        }
        let mut received = &buffer[..];
        while !received.is_empty() && session.read_tls(&mut received).map_err(tls::failure)? > 0 {
            session.process_new_packets().map_err(tls::failure)?;
        }
    }
}
