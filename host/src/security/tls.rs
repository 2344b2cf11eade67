//! The client side of TLS.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use openssl::error::ErrorStack;
use openssl::pkey::PKey;
use openssl::ssl::{SslConnector, SslMethod, SslVersion};
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509VerifyResult};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use super::Cache;
use crate::config::Secret;

/// It holds what the stores held, so that a rotated file makes the config differ.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tls {
    /// PEM certificates. `None` trusts the system's.
    pub roots: Option<String>,
    pub identity: Option<Identity>,
    pub versions: TlsVersions,
    /// OpenSSL's names for TLS 1.2; none leaves its defaults.
    pub ciphers: Vec<&'static str>,
    /// Likewise for TLS 1.3.
    pub suites: Vec<&'static str>,
    pub any_hostname: bool,
    pub connector: Cache<OnceLock<SslConnector>>,
}

/// A client certificate, as PEM.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    /// The client's own certificate comes first.
    pub chain: String,
    pub key: Secret,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TlsVersions {
    #[default]
    Both,
    Only12,
    Only13,
}

impl Tls {
    /// The bundle of the system's roots, which the built-in OpenSSL would not find by itself.
    pub fn system_roots() -> Option<PathBuf> {
        let macos = PathBuf::from("/etc/ssl/cert.pem");
        openssl_probe::probe().cert_file.or_else(|| macos.exists().then_some(macos))
    }

    /// Fails if OpenSSL will not work with these settings, such as a key that is too short.
    pub fn build(&self) -> Result<SslConnector, ErrorStack> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        if let Some(roots) = &self.roots {
            let mut store = X509StoreBuilder::new()?;
            X509::stack_from_pem(roots.as_bytes())?.into_iter().try_for_each(|root| store.add_cert(root))?;
            // As in Java, whatever is in the truststore is trusted, be it a root or not.
            store.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
            builder.set_cert_store(store.build());
        } else if let Some(file) = Self::system_roots() {
            builder.set_ca_file(file)?;
        }
        if let Some(Identity { chain, key }) = &self.identity {
            let mut chain = X509::stack_from_pem(chain.as_bytes())?.into_iter();
            chain.next().map(|own| builder.set_certificate(&own)).transpose()?;
            chain.try_for_each(|issuer| builder.add_extra_chain_cert(issuer))?;
            builder.set_private_key(&*PKey::private_key_from_pem(key.0.as_bytes())?)?;
        }
        let oldest = if self.versions == TlsVersions::Only13 { SslVersion::TLS1_3 } else { SslVersion::TLS1_2 };
        builder.set_min_proto_version(Some(oldest))?;
        builder.set_max_proto_version((self.versions == TlsVersions::Only12).then_some(SslVersion::TLS1_2))?;
        if !self.ciphers.is_empty() {
            builder.set_cipher_list(&self.ciphers.join(":"))?;
        }
        if !self.suites.is_empty() {
            builder.set_ciphersuites(&self.suites.join(":"))?;
        }
        // Otherwise each record takes two system calls.
        builder.set_read_ahead(true);
        Ok(builder.build())
    }

    /// Shakes hands with `host`. The error says why it failed, and what to do.
    pub async fn connect(&self, host: &str, socket: TcpStream) -> Result<SslStream<TcpStream>> {
        let connector = match self.connector.get() {
            Some(connector) => connector,
            None => self.build().map(|built| self.connector.get_or_init(|| built))?,
        };
        let session = connector.configure()?.verify_hostname(!self.any_hostname).into_ssl(host)?;
        let mut stream = SslStream::new(session, socket)?;
        let Err(error) = Pin::new(&mut stream).connect().await else { return Ok(stream) };
        Err(match stream.ssl().verify_result() {
            X509VerifyResult::OK => {
                let reason = error.ssl_error().and_then(|stack| stack.errors().first()?.reason().map(String::from));
                let reason = reason.unwrap_or_else(|| error.to_string());
                anyhow!(
                    "the TLS handshake failed ({reason}); check that the port speaks TLS, and whether it wants a \
                     client certificate in <keystore>"
                )
            }
            refusal if refusal.error_string().contains("mismatch") => {
                anyhow!("the server's certificate is not for {host}; use a name that it lists")
            }
            refusal => {
                anyhow!("the server's certificate is not trusted ({refusal}); renew it, or put its CA in <truststore>")
            }
        })
    }
}
