//! Stand-ins for what guards a broker, and for the web services beside it.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;

use openssl::asn1::Asn1Time;
use openssl::bn::BigNum;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{Ssl, SslAcceptor, SslAcceptorBuilder, SslMethod, SslVerifyMode};
use openssl::x509::extension::{BasicConstraints, SubjectAlternativeName};
use openssl::x509::{X509, X509Name};
use parking_lot::Mutex;

/// A certificate with its key, which can issue others.
pub struct Authority {
    certificate: X509,
    key: PKey<Private>,
}

impl Authority {
    pub fn new() -> Self {
        Self::make(&format!("ca-{}", fastrand::u32(..)), None).unwrap()
    }

    /// For an IP address or a name.
    pub fn issue(&self, name: &str) -> Self {
        Self::make(name, Some(self)).unwrap()
    }

    fn make(name: &str, issuer: Option<&Self>) -> anyhow::Result<Self> {
        let key = PKey::from_ec_key(EcKey::generate(&*EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?)?)?;
        let mut subject = X509Name::builder()?;
        subject.append_entry_by_text("CN", name)?;
        let (subject, mut builder) = (subject.build(), X509::builder()?);
        builder.set_version(2)?;
        builder.set_serial_number(&*BigNum::from_u32(fastrand::u32(1..))?.to_asn1_integer()?)?;
        builder.set_subject_name(&subject)?;
        builder.set_issuer_name(issuer.map_or(&subject, |issuer| issuer.certificate.subject_name()))?;
        builder.set_not_before(&*Asn1Time::from_unix(0)?)?;
        builder.set_not_after(&*Asn1Time::days_from_now(1)?)?;
        builder.set_pubkey(&key)?;
        let context = builder.x509v3_context(None, None);
        let extension = match (issuer, name.parse::<std::net::IpAddr>()) {
            (None, _) => BasicConstraints::new().critical().ca().build()?,
            (_, Ok(_)) => SubjectAlternativeName::new().ip(name).build(&context)?,
            _ => SubjectAlternativeName::new().dns(name).build(&context)?,
        };
        builder.append_extension(extension)?;
        builder.sign(issuer.map_or(&key, |issuer| &issuer.key), MessageDigest::sha256())?;
        Ok(Self { certificate: builder.build(), key })
    }

    pub fn pem(&self) -> Vec<u8> {
        self.certificate.to_pem().unwrap()
    }

    pub fn pem_with_key(&self) -> Vec<u8> {
        [self.pem(), self.key.private_key_to_pem_pkcs8().unwrap()].concat()
    }

    /// A server with a certificate for `name`.
    pub fn acceptor(&self, name: &str) -> SslAcceptorBuilder {
        let (own, mut builder) = (self.issue(name), SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap());
        builder.set_certificate(&own.certificate).unwrap();
        builder.set_private_key(&own.key).unwrap();
        builder
    }

    /// A server for 127.0.0.1 that wants a client certificate of this authority.
    pub fn mutual_acceptor(&self) -> SslAcceptorBuilder {
        let mut builder = self.acceptor("127.0.0.1");
        builder.cert_store_mut().add_cert(self.certificate.clone()).unwrap();
        builder.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
        builder
    }
}

/// Serves each connection on a thread, and keeps what the connections note. It stops accepting when dropped.
pub struct Server<T> {
    port: u16,
    seen: Arc<Mutex<Vec<T>>>,
    wanted: Option<Arc<()>>,
}

impl<T: Clone + Send + 'static> Server<T> {
    fn start(serve: impl Fn(TcpStream, &dyn Fn(T)) -> anyhow::Result<()> + Send + Sync + 'static) -> Self {
        let (listener, wanted) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(()));
        let (still_wanted, serve) = (Arc::downgrade(&wanted), Arc::new(serve));
        let server = Self { port: listener.local_addr().unwrap().port(), seen: Arc::default(), wanted: Some(wanted) };
        let seen = server.seen.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| still_wanted.strong_count() > 0) {
                let (serve, seen, _) = (serve.clone(), seen.clone(), socket.set_nodelay(true));
                std::thread::spawn(move || serve(socket, &|item| seen.lock().push(item)));
            }
        });
        server
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn seen(&self) -> Vec<T> {
        self.seen.lock().clone()
    }
}

impl<T> Drop for Server<T> {
    fn drop(&mut self) {
        self.wanted = None;
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

/// Ends TLS in front of another port, and notes the name in each client certificate.
pub type TlsFront = Server<ClientName>;

#[derive(Clone, Debug, PartialEq)]
pub struct ClientName(pub String);

impl TlsFront {
    pub fn to(target: u16, acceptor: SslAcceptorBuilder) -> Self {
        let acceptor = acceptor.build();
        Self::start(move |socket, note| {
            socket.set_nonblocking(true)?;
            tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
                let socket = tokio::net::TcpStream::from_std(socket)?;
                let mut client = tokio_openssl::SslStream::new(Ssl::new(acceptor.context())?, socket)?;
                Pin::new(&mut client).accept().await?;
                let names = client.ssl().peer_certificate().and_then(|own| own.subject_alt_names());
                names.iter().flatten().filter_map(|name| name.dnsname()).for_each(|name| note(ClientName(name.into())));
                let mut server = tokio::net::TcpStream::connect(("127.0.0.1", target)).await?;
                server.set_nodelay(true)?;
                tokio::io::copy_bidirectional(&mut client, &mut server).await?;
                Ok(())
            })
        })
    }
}

/// Asks for a SASL login of one step in front of the mock cluster, and notes each message that it accepts.
pub type SaslGate = Server<String>;

impl SaslGate {
    const HANDSHAKE: u8 = 17;
    const API_VERSIONS: u8 = 18;
    const AUTHENTICATE: u8 = 36;
    /// Clients must log in again this often, on the same connection.
    const SESSION_MILLIS: i64 = 2000;

    pub fn to(target: u16, accepts: impl Fn(&str, &str) -> bool + Send + Sync + 'static) -> Self {
        Self::start(move |mut client, note| {
            let mut broker = TcpStream::connect(("127.0.0.1", target))?;
            broker.set_nodelay(true)?;
            let (mut mechanism, mut admitted) = (String::new(), false);
            loop {
                let request = read_frame(&mut client)?;
                let (key, correlation) = (request[1], &request[4..8]);
                let body = &request[10 + usize::from(request[9])..];
                let answer = match key {
                    Self::HANDSHAKE => {
                        mechanism = String::from_utf8(body[2..].into())?;
                        [correlation, &[0, 0, 0, 0, 0, 1], body].concat()
                    }
                    Self::AUTHENTICATE => {
                        let message = String::from_utf8(body[4..].into())?;
                        admitted = accepts(&mechanism, &message);
                        admitted.then(|| note(message));
                        let verdict: &[u8] = if admitted { b"\0\0\xff\xff" } else { b"\0\x3a\0\x0bwrong login" };
                        [correlation, verdict, &[0; 4], &Self::SESSION_MILLIS.to_be_bytes()].concat()
                    }
                    _ if admitted || key == Self::API_VERSIONS => {
                        write_frame(&mut broker, &request)?;
                        let mut answer = read_frame(&mut broker)?;
                        // The mock refuses the newer layouts, so this is a count and a list of (key, min, max).
                        if key == Self::API_VERSIONS && answer[4..6] == [0, 0] {
                            answer[9] += 2;
                            answer.splice(10..10, [0, Self::HANDSHAKE, 0, 0, 0, 1, 0, Self::AUTHENTICATE, 0, 0, 0, 1]);
                        }
                        answer
                    }
                    _ => return Ok(()),
                };
                write_frame(&mut client, &answer)?;
            }
        })
    }
}

fn read_frame(socket: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut frame).map(|()| frame)
}

fn write_frame(socket: &mut TcpStream, frame: &[u8]) -> io::Result<()> {
    socket.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat())
}

/// An HTTP request. It derefs to its headers and to the parameters of its query and form.
#[derive(Clone, Debug)]
pub struct Request {
    /// Such as `GET /path`.
    pub line: String,
    fields: HashMap<String, String>,
}

impl Request {
    pub fn has(&self, name: &str, value: &str) -> bool {
        self.get(name).is_some_and(|found| found == value)
    }
}

impl Deref for Request {
    type Target = HashMap<String, String>;

    fn deref(&self) -> &Self::Target {
        &self.fields
    }
}

pub type Web = Server<Request>;

impl Web {
    /// `answer` gives a status and a body.
    pub fn serve(answer: impl Fn(&Request) -> (u16, String) + Send + Sync + 'static) -> Self {
        Self::start(move |socket, note| {
            let mut reader = BufReader::new(&socket);
            let head: Vec<_> =
                (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let Some((target, _version)) = head.first().and_then(|line| line.rsplit_once(' ')) else { return Ok(()) };
            let (line, query) = target.split_once('?').unwrap_or((target, ""));
            let headers = head.iter().filter_map(|line| line.split_once(": "));
            let mut fields: HashMap<_, String> =
                headers.map(|(name, value)| (name.to_lowercase(), value.into())).collect();
            let mut form = vec![0; fields.get("content-length").map_or(Ok(0), |length| length.parse())?];
            reader.read_exact(&mut form)?;
            fields.extend(
                [query.as_bytes(), &form].into_iter().flat_map(|text| url::form_urlencoded::parse(text).into_owned()),
            );
            let request = Request { line: line.into(), fields };
            let (status, body) = answer(&request);
            note(request);
            Ok(write!(&socket, "HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len())?)
        })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}
