//! Whom the sidecar trusts upstream, and the files through which the agent's clients trust the sidecar.

use std::path::PathBuf;
use std::sync::Arc;

use aws_lc_rs::digest;
use base64::Engine;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use super::TlsError;

/// Java's customary password. It guards nothing: a truststore is public.
const TRUSTSTORE_PASSWORD: &str = "changeit";

/// The public roots that are compiled in, and after them the user's own.
pub struct Roots(Vec<CertificateDer<'static>>);

impl Roots {
    pub fn load(files: &[PathBuf], text: Option<&str>) -> Result<Self, TlsError> {
        let mut roots = Self(webpki_root_certs::TLS_SERVER_ROOT_CERTS.to_vec());
        for path in files {
            let pem = std::fs::read(path).map_err(|source| TlsError::File { path: path.clone(), source })?;
            roots.add(&pem).map_err(|problem| TlsError::Content { path: path.clone(), problem })?;
        }
        if let Some(pem) = text.filter(|pem| !pem.trim().is_empty()) {
            let path = "--upstream-ca-pem".into();
            roots.add(pem.as_bytes()).map_err(|problem| TlsError::Content { path, problem })?;
        }
        Ok(roots)
    }

    fn add(&mut self, pem: &[u8]) -> Result<(), String> {
        let found: Vec<_> = CertificateDer::pem_slice_iter(pem.strip_prefix(b"\xef\xbb\xbf").unwrap_or(pem))
            .collect::<Result<_, _>>()
            .map_err(|error| format!("it is not valid PEM ({error})"))?;
        let before = self.0.len();
        self.0.extend(found.into_iter().filter(|root| RootCertStore::empty().add(root.clone()).is_ok()));
        if self.0.len() > before { Ok(()) } else { Err("it holds no PEM certificate".into()) }
    }

    /// Verifies upstreams. The first offers HTTP/1.1 alone, the second HTTP/2 as well.
    pub fn client_configs(&self) -> Result<[Arc<ClientConfig>; 2], TlsError> {
        let (public, listed) = self.0.split_at(webpki_root_certs::TLS_SERVER_ROOT_CERTS.len());
        let mut http1 = outrider_telemetry::tls_client(public, listed)?;
        let mut http2 = http1.clone();
        http1.alpn_protocols = vec![b"http/1.1".to_vec()];
        http2.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok([Arc::new(http1), Arc::new(http2)])
    }

    /// Adds the pod's authority: a client then trusts intercepted and passed-through hosts alike.
    pub fn with(mut self, authority: &CertificateDer<'static>) -> Self {
        self.0.insert(0, authority.clone());
        self
    }

    pub fn to_pem(&self) -> String {
        self.0.iter().map(pem).collect()
    }

    /// Chromium reads no bundle, and its NSS database is in a home folder that admission cannot know. It has public
    /// roots of its own, with limits on them that a policy would lift, so those are left out.
    pub fn to_chromium_policy(&self) -> String {
        let private = self.0.iter().filter(|root| !webpki_root_certs::TLS_SERVER_ROOT_CERTS.contains(root));
        let encoded: Vec<_> = private.map(|root| base64::engine::general_purpose::STANDARD.encode(root)).collect();
        serde_json::json!({"CACertificates": encoded}).to_string()
    }

    /// A truststore in the JKS format, which every Java reads whatever its default store type.
    pub fn to_java_truststore(&self) -> Vec<u8> {
        const TRUSTED_CERTIFICATE: u32 = 2;
        fn text(store: &mut Vec<u8>, text: &str) {
            store.extend((text.len() as u16).to_be_bytes());
            store.extend(text.as_bytes());
        }
        let mut store = [0xfeed_feed, 2, self.0.len() as u32].map(u32::to_be_bytes).concat();
        for (index, certificate) in self.0.iter().enumerate() {
            store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
            text(&mut store, &format!("outrider-{index}"));
            store.extend(0u64.to_be_bytes());
            text(&mut store, "X.509");
            store.extend((certificate.len() as u32).to_be_bytes());
            store.extend(certificate.as_ref());
        }
        // The format's integrity check, fixed phrase included.
        let mut check = digest::Context::new(&digest::SHA1_FOR_LEGACY_USE_ONLY);
        TRUSTSTORE_PASSWORD.encode_utf16().for_each(|unit| check.update(&unit.to_be_bytes()));
        check.update(b"Mighty Aphrodite");
        check.update(&store);
        store.extend(check.finish().as_ref());
        store
    }
}

pub fn pem(certificate: &CertificateDer<'_>) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new("CERTIFICATE", certificate.as_ref()), config)
}
