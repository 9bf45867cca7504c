//! Getting a live server's certificate, with proof that the server has its key.

use std::io::{Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, SignatureScheme};

use crate::Certificate;

const PATIENCE: Duration = Duration::from_secs(10);
/// PostgreSQL's SSLRequest: a length, and a code in place of the protocol's version.
const SSL_REQUEST: [u32; 2] = [8, 80_877_103];

/// What a server expects before TLS.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Preamble {
    /// Nothing.
    None,
    /// PostgreSQL's request for it.
    Postgres,
}

/// Shakes hands with the server at `HOST:PORT`.
pub fn certificate(address: &str, preamble: Preamble) -> Result<Certificate> {
    let (host, _) = address.rsplit_once(':').context("give HOST:PORT")?;
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())?;
    let mut stream = Err(anyhow!("it has no address"));
    for address in address.to_socket_addrs()? {
        stream = stream.or_else(|_| Ok(TcpStream::connect_timeout(&address, PATIENCE)?));
    }
    let mut stream = stream?;
    stream.set_read_timeout(Some(PATIENCE))?;
    if preamble == Preamble::Postgres {
        let mut answer = [0];
        stream.write_all(SSL_REQUEST.map(u32::to_be_bytes).as_flattened())?;
        stream.read_exact(&mut answer)?;
        ensure!(answer == *b"S", "the server declines TLS; set `ssl = on`");
    }
    let provider = crate::tls_provider();
    let verifier = Arc::new(KeyOnly(provider.signature_verification_algorithms));
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth();
    let mut connection = ClientConnection::new(config.into(), name)?;
    while connection.is_handshaking() {
        connection
            .complete_io(&mut stream)
            .context("the TLS handshake fails")?;
    }
    connection.send_close_notify();
    // The server may have gone already.
    _ = connection.write_tls(&mut stream);
    let chain = connection.peer_certificates().unwrap_or_default();
    Certificate::from_der(chain.first().context("the server has no certificate")?)
}

/// Checks the handshake's signature, and leaves the certificate to be judged by its quote.
#[derive(Debug)]
struct KeyOnly(WebPkiSupportedAlgorithms);

type Verified<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for KeyOnly {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verified<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
