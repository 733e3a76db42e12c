//! The certificate authority of one pod, and the leaves that it issues for intercepted hosts.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use lru::LruCache;
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, SerialNumber,
};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::{ServerSessionMemoryCache, StoresServerSessions};

use super::{TlsError, write_atomically};

/// Key and certificate share a file, so that a crash cannot leave one without the other.
const KEY_FILE: &str = "ca-key.pem";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const AUTHORITY_DAYS: u32 = 3650;
const LEAF_DAYS: u32 = 30;
const LEAF_RENEWAL_DAYS: u32 = 7;
const MAX_LEAVES: NonZeroUsize = NonZeroUsize::new(256).unwrap();

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
    /// All leaves share one key, which never leaves memory.
    leaf_key: KeyPair,
    sessions: Arc<dyn StoresServerSessions>,
    leaves: Mutex<LruCache<String, (Instant, Arc<ServerConfig>)>>,
}

impl Authority {
    /// Loads the authority kept in `state_dir`, or makes one there.
    pub fn open(state_dir: &Path) -> Result<Self, TlsError> {
        let path = state_dir.join(KEY_FILE);
        let pem = match fs::read_to_string(&path) {
            Ok(pem) => pem,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let pem = generate()?;
                write_atomically(&path, pem.as_bytes(), 0o600)?;
                pem
            }
            Err(source) => return Err(TlsError::File { path, source }),
        };
        Self::from_pem(&pem).map_err(|error| TlsError::Content {
            path,
            problem: format!("it holds no CA key and certificate ({error}); remove it to get a new CA"),
        })
    }

    fn from_pem(pem: &str) -> Result<Self, TlsError> {
        let certificate = CertificateDer::from_pem_slice(pem.as_bytes())?;
        let key = KeyPair::try_from(&PrivatePkcs8KeyDer::from_pem_slice(pem.as_bytes())?)?;
        Ok(Self {
            issuer: Issuer::from_ca_cert_der(&certificate, key)?,
            certificate,
            leaf_key: KeyPair::generate()?,
            sessions: ServerSessionMemoryCache::new(256),
            leaves: LruCache::sparse(MAX_LEAVES).into(),
        })
    }

    pub fn certificate(&self) -> &CertificateDer<'static> {
        &self.certificate
    }

    /// The configuration that answers as `host`, a name or an address.
    pub fn server_config(&self, host: &str) -> Result<Arc<ServerConfig>, TlsError> {
        if let Some((issued, config)) = self.leaves.lock().get(host)
            && issued.elapsed() < DAY * LEAF_RENEWAL_DAYS
        {
            return Ok(config.clone());
        }
        let key = PrivatePkcs8KeyDer::from(self.leaf_key.serialize_der());
        let mut config = ServerConfig::builder_with_provider(super::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![self.issue(host)?], key.into())?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        config.session_storage = self.sessions.clone();
        config.send_tls13_tickets = 1;
        let config = Arc::new(config);

        self.leaves.lock().put(host.to_owned(), (Instant::now(), config.clone()));
        Ok(config)
    }

    fn issue(&self, host: &str) -> Result<CertificateDer<'static>, TlsError> {
        // A common name holds at most 64 characters, and clients match on the alternative name alone.
        let common_name = if host.len() <= 64 { host } else { "Outrider" };
        let mut params = params(vec![host.to_owned()], common_name, LEAF_DAYS)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Strict verifiers, such as Python 3.13, refuse a leaf without it.
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(&self.leaf_key, &self.issuer)?.into())
    }
}

fn generate() -> Result<String, TlsError> {
    let key = KeyPair::generate()?;
    // Authorities with one name would shadow each other in a trust store that holds several.
    let name = format!("Outrider CA {:08x}", u32::from_be_bytes(crate::random()));
    let mut params = params(Vec::new(), &name, AUTHORITY_DAYS)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params.self_signed(&key)?.pem() + &key.serialize_pem())
}

fn params(names: Vec<String>, common_name: &str, days: u32) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    params.not_before = now - DAY;
    params.not_after = now + DAY * days;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    // The default is derived from the key, which all leaves share.
    let mut serial: [u8; 16] = crate::random();
    serial[0] = serial[0] & 0x3f | 0x40;
    params.serial_number = Some(SerialNumber::from_slice(&serial));
    Ok(params)
}
