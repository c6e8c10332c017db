//! TLS, for the SQL ports of DataNodes and of the shim.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    self, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tokio_util::either::Either;

use super::{Dialer, Endpoint};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

/// A connection, with TLS or without. What is written must be flushed.
pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub fn socket(stream: &Stream) -> &TcpStream {
    match stream {
        Either::Left(plain) => plain,
        Either::Right(tls) => tls.get_ref().0,
    }
}

/// With TLS if there is a `trust`.
pub async fn connect(endpoint: &Endpoint, trust: Option<&Trust>) -> io::Result<Stream> {
    let plain = Dialer::default().connect(endpoint).await?;
    let Some(Trust(connector)) = trust else {
        return Ok(Either::Left(plain));
    };
    let name = ServerName::try_from(endpoint.host.clone()).map_err(io::Error::other)?;
    handshake(connector.connect(name, plain)).await
}

async fn handshake<T: Into<TlsStream<TcpStream>>>(
    handshake: impl Future<Output = io::Result<T>>,
) -> io::Result<Stream> {
    let failed = |cause: &dyn fmt::Display| io::Error::other(format!("TLS failed: {cause}"));
    match timeout(HANDSHAKE_LIMIT, handshake).await {
        Ok(Ok(tls)) => Ok(Either::Right(Box::new(tls.into()))),
        Ok(Err(cause)) => Err(failed(&cause)),
        Err(_) => Err(failed(&"no answer; the other side may not speak it")),
    }
}

/// The servers that a client accepts.
#[derive(Clone)]
pub struct Trust(TlsConnector);

impl Trust {
    /// The file has certificates in PEM: of authorities, or of the servers themselves.
    pub fn load(file: &Path) -> io::Result<Self> {
        let (pinned, mut roots) = (certificates(file)?, RootCertStore::empty());
        roots.add_parsable_certificates(pinned.iter().cloned());
        let by_authority =
            WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider()).build();
        let verifier = Verifier {
            by_authority: by_authority.map_err(unusable(file))?,
            pinned,
        };
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(Self(Arc::new(config.with_no_client_auth()).into()))
    }
}

/// What a server shows its clients.
#[derive(Clone)]
pub struct Identity(TlsAcceptor);

impl Identity {
    /// Both files are PEM. The server's own certificate comes first in its chain.
    pub fn load(chain: &Path, key: &Path) -> io::Result<Self> {
        let private = PrivateKeyDer::from_pem_file(key).map_err(unusable(key))?;
        let config =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config = config.map_err(io::Error::other)?.with_no_client_auth();
        let config = config.with_single_cert(certificates(chain)?, private);
        Ok(Self(Arc::new(config.map_err(unusable(key))?).into()))
    }

    pub async fn accept(&self, client: TcpStream) -> io::Result<Stream> {
        handshake(self.0.accept(client)).await
    }
}

#[expect(
    deprecated,
    reason = "it lacks a post-quantum key exchange, and so does IoTDB's Java"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn certificates(file: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(file).and_then(Result::<Vec<_>, _>::from_iter);
    match all.map_err(unusable(file))? {
        none if none.is_empty() => Err(unusable(file)(
            "it has no certificate in PEM; `keytool -exportcert -rfc` writes one",
        )),
        all => Ok(all),
    }
}

fn unusable<E: fmt::Display>(file: &Path) -> impl Fn(E) -> io::Error {
    move |cause| io::Error::other(format!("can't use {}: {cause}", file.display()))
}

/// A key store from `keytool` has a self-signed certificate without a host name. So a certificate
/// that is itself in the file needs neither a name nor an authority.
#[derive(Debug)]
struct Verifier {
    by_authority: Arc<WebPkiServerVerifier>,
    pinned: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.pinned.contains(own) {
            true => Ok(ServerCertVerified::assertion()),
            false => (self.by_authority).verify_server_cert(own, chain, name, ocsp, now),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        (self.by_authority).verify_tls12_signature(message, own, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        (self.by_authority).verify_tls13_signature(message, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_authority.supported_verify_schemes()
    }
}
