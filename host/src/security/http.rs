//! One HTTP request at a time, for schema registries and token issuers.
//!
//! It follows no redirect and uses no proxy, so a credential goes only where the config says. Errors name the host
//! alone, since the rest of a URL may hold a secret.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use url::{Position, Url};

use super::Tls;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 16 << 20;

pub struct Request {
    method: Method,
    url: Url,
    headers: Vec<(&'static str, String)>,
    body: String,
    timeout: Duration,
}

pub struct Response {
    pub status: StatusCode,
    pub body: Bytes,
    /// The host and port that answered.
    pub from: String,
}

impl Request {
    pub fn get(url: Url) -> Self {
        Self { method: Method::GET, url, headers: Vec::new(), body: String::new(), timeout: TIMEOUT }
    }

    pub fn put(url: Url) -> Self {
        Self { method: Method::PUT, ..Self::get(url) }.header("content-length", "0")
    }

    pub fn post_form(url: Url, form: &[(&str, &str)]) -> Self {
        let request = Self { method: Method::POST, body: encode_pairs(form), ..Self::get(url) };
        request.header("content-type", "application/x-www-form-urlencoded")
    }

    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Blocks until the whole answer is there.
    pub fn send(self, tls: &Tls) -> Result<Response> {
        let (server, timeout) = (self.server(), self.timeout);
        let run = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let response = runtime.block_on(async { tokio::time::timeout(timeout, self.connect(tls)).await });
            // A name lookup may still hang.
            runtime.shutdown_background();
            response.map_err(|_| anyhow!("no answer within {} s", timeout.as_secs()))?
        };
        // A runtime cannot start on a thread that is inside another.
        let response = std::thread::scope(|scope| scope.spawn(run).join());
        response.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).context(format!("cannot reach {server}"))
    }

    fn server(&self) -> String {
        self.url[Position::BeforeHost..Position::AfterPort].into()
    }

    async fn connect(&self, tls: &Tls) -> Result<Response> {
        let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let socket = TcpStream::connect((host, self.url.port_or_known_default().unwrap_or(80))).await?;
        match self.url.scheme() {
            "https" => self.exchange(tls.connect(host, socket).await?).await,
            _ => self.exchange(socket).await,
        }
    }

    async fn exchange(&self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Response> {
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let target = &self.url[Position::BeforePath..Position::AfterQuery];
        let request = hyper::Request::builder().method(self.method.clone()).uri(target).header("host", self.server());
        let request = request.header("user-agent", concat!("mqferry/", env!("CARGO_PKG_VERSION")));
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        let (head, body) =
            sender.send_request(request.body(Full::<Bytes>::from(self.body.clone()))?).await?.into_parts();
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await.map_err(|error| anyhow!(error))?;
        Ok(Response { status: head.status, body: body.to_bytes(), from: self.server() })
    }
}

impl Response {
    /// The body of a success.
    pub fn text(&self) -> Result<&str> {
        if !self.status.is_success() {
            return Err(self.refusal(None));
        }
        str::from_utf8(&self.body).map_err(|_| self.unexpected())
    }

    /// The body of a success. The parser's own error would quote it, and it may hold a token.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(self.text()?).map_err(|_| self.unexpected())
    }

    pub fn unexpected(&self) -> anyhow::Error {
        anyhow!("{} answered with something other than what was asked for; check the URL", self.from)
    }

    /// Quotes only a `code` that is one short word: a server's prose may repeat the credentials.
    pub fn refusal(&self, code: Option<&str>) -> anyhow::Error {
        let word = |code: &&str| code.len() <= 40 && code.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
        let code = code.filter(word).map(|code| format!(" ({code})")).unwrap_or_default();
        anyhow!("{} answered {}{code}", self.from, self.status)
    }
}

/// An http or https URL. The error does not quote it.
pub fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.context("it is not a URL that starts with https:// or http://")
}

pub fn basic_login(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

/// Percent-encodes all but the unreserved characters, which suits paths, queries and forms alike.
pub fn encode(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

pub fn encode_pairs(pairs: &[(&str, &str)]) -> String {
    pairs.iter().map(|(name, value)| format!("{}={}", encode(name), encode(value))).collect::<Vec<_>>().join("&")
}
