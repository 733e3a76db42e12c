//! The operator's own certificate authority.
//!
//! The root is long-lived and kept in a Secret, since running sidecars and the API server trust it. Each replica
//! signs itself a short-lived leaf that never leaves its memory, so rotation needs nobody else to act.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use aws_lc_rs::hmac;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, ApiResource, DynamicObject, ObjectMeta, Patch};
use kube::runtime::watcher::Config;
use parking_lot::RwLock;
use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use serde_json::json;

use crate::Operator;
use crate::observe::Store;
use crate::pod::{list, text};
use crate::settings::{Args, OPERATOR};

const SECRET: &str = "outrider-ca";
const WEBHOOKS: &str = "outrider";
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("cannot read or create the Secret {SECRET}: {0}")]
    Secret(#[from] kube::Error),
    #[error("cannot make a certificate from tls.crt and tls.key of the Secret {SECRET}: {0}")]
    Signing(#[from] rcgen::Error),
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
}

pub struct Authority {
    pub root_pem: String,
    key_pem: String,
    /// Shared by all replicas, for seals and the digests of calls.
    pub seal_key: hmac::Key,
    /// Signs the tokens with which sidecars report that they are locked.
    pub report_key: hmac::Key,
    /// Shared with the archive, for the operator's writes and users' tickets.
    pub archive_key: hmac::Key,
    /// The keys of the service accounts' placeholders come from it.
    placeholder_root: hmac::Key,
    leaf: Arc<Leaf>,
}

/// What a leaf is for.
pub struct Serving {
    pub names: Vec<String>,
    pub rotation: Duration,
}

impl Serving {
    pub fn of(args: &Args) -> Self {
        let service = format!("{OPERATOR}.{}.svc", args.namespace);
        let names = vec![format!("{service}.{}", args.settings.cluster.domain), service];
        Self { names, rotation: Duration::from_secs(args.settings.certificate_rotation_seconds.max(1).into()) }
    }
}

#[derive(Debug, Default)]
struct Leaf(RwLock<Option<Arc<CertifiedKey>>>);

impl ResolvesServerCert for Leaf {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.0.read().clone()
    }
}

/// Valid from a day ago, for nodes whose clocks are behind.
fn valid_for(life: Duration, names: Vec<String>, common_name: &str) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = (SystemTime::now() + life).into();
    Ok(params)
}

impl Authority {
    /// Reads the root, or makes it. Of replicas that start together, the first to store one wins.
    pub async fn load(client: &kube::Client, namespace: &str) -> Result<Self, CertificateError> {
        let key = KeyPair::generate()?;
        let mut params = valid_for(DAY * 365 * 20, Vec::new(), "Outrider operator root")?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Self::new(params.self_signed(&key)?.pem(), key.serialize_pem()).stored(client, namespace).await
    }

    fn new(root_pem: String, key_pem: String) -> Self {
        let root = hmac::Key::new(hmac::HMAC_SHA256, key_pem.as_bytes());
        let derive = |purpose: &[u8]| hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&root, purpose).as_ref());
        Self {
            seal_key: derive(b"seal"),
            report_key: derive(b"reports"),
            archive_key: derive(b"archive"),
            placeholder_root: derive(b"placeholders"),
            root_pem,
            key_pem,
            leaf: Arc::default(),
        }
    }

    /// The key of the placeholders of this user's pods, in hexadecimal.
    pub fn placeholder_key(&self, service_account: &str) -> String {
        data_encoding::HEXLOWER.encode(hmac::sign(&self.placeholder_root, service_account.as_bytes()).as_ref())
    }

    /// The authority in the Secret, which is this one if there was none.
    async fn stored(&self, client: &kube::Client, namespace: &str) -> Result<Self, CertificateError> {
        let api = Api::<Secret>::namespaced(client.clone(), namespace);
        let ours = Secret {
            metadata: ObjectMeta { name: Some(SECRET.into()), ..Default::default() },
            type_: Some("kubernetes.io/tls".into()),
            string_data: Some(
                [("tls.crt".into(), self.root_pem.clone()), ("tls.key".into(), self.key_pem.clone())].into(),
            ),
            ..Default::default()
        };
        let secret = match api.get_opt(SECRET).await? {
            Some(secret) => secret,
            None => match api.create(&Default::default(), &ours).await {
                Err(kube::Error::Api(status)) if status.is_already_exists() => api.get(SECRET).await?,
                created => created?,
            },
        };
        Ok(Self::in_secret(secret))
    }

    /// None until the operator has made it.
    pub async fn read(client: &kube::Client, namespace: &str) -> Result<Option<Self>, CertificateError> {
        Ok(Api::<Secret>::namespaced(client.clone(), namespace).get_opt(SECRET).await?.map(Self::in_secret))
    }

    fn in_secret(secret: Secret) -> Self {
        let data = secret.data.unwrap_or_default();
        let pem = |key| data.get(key).map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned()).unwrap_or_default();
        Self::new(pem("tls.crt"), pem("tls.key"))
    }

    pub fn acceptor(&self, serving: &Serving) -> Result<tokio_rustls::TlsAcceptor, CertificateError> {
        self.rotate(serving)?;
        let mut config =
            rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_cert_resolver(self.leaf.clone());
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }

    pub fn rotate(&self, Serving { names, rotation }: &Serving) -> Result<(), CertificateError> {
        let mut params = valid_for(*rotation * 2 + DAY, names.clone(), OPERATOR)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let issuer = rcgen::Issuer::from_ca_cert_pem(&self.root_pem, KeyPair::from_pem(&self.key_pem)?)?;
        let key = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key, &issuer)?.der().clone()];
        let key = rustls::pki_types::PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let leaf = CertifiedKey::from_der(chain, key, &rustls::crypto::aws_lc_rs::default_provider())?;
        *self.leaf.0.write() = Some(Arc::new(leaf));
        Ok(())
    }
}

/// Rotates the leaf, and keeps the root in its Secret and in the webhook configurations. Ends only if the root has
/// been replaced, so that the replica restarts with the new one.
pub async fn maintain(operator: &Operator) {
    let (authority, args) = (&operator.authority, &operator.args);
    let serving = Serving::of(args);
    let rotate = async {
        loop {
            tokio::time::sleep(serving.rotation).await;
            match authority.rotate(&serving) {
                Ok(()) => drop(operator.metrics.certificate_rotations.inc()),
                Err(error) => tracing::error!(%error, "cannot rotate the serving certificate"),
            }
        }
    };
    let replaced = async {
        while !authority.stored(&operator.client, &args.namespace).await.is_ok_and(|a| a.key_pem != authority.key_pem) {
            tokio::time::sleep(Duration::from_secs(30)).await;
        }
        tracing::warn!("the Secret {SECRET} holds another root; restarting to use it");
    };
    let (mutating, validating) = (tokio::sync::Notify::new(), tokio::sync::Notify::new());
    let ready = async {
        tokio::join!(mutating.notified(), validating.notified());
        operator.ready.store(true, Ordering::Relaxed);
        std::future::pending::<()>().await;
    };
    tokio::select! {
        () = rotate => {}
        () = replaced => {}
        () = ready => {}
        () = publish_root(operator, ApiResource::erase::<MutatingWebhookConfiguration>(&()), &mutating) => {}
        () = publish_root(operator, ApiResource::erase::<ValidatingWebhookConfiguration>(&()), &validating) => {}
    }
}

/// Puts the root in each webhook's `caBundle`, at once whenever something takes it out.
async fn publish_root(operator: &Operator, kind: ApiResource, published: &tokio::sync::Notify) {
    let root = data_encoding::BASE64.encode(operator.authority.root_pem.as_bytes());
    let lacking = |object: DynamicObject| {
        let webhooks = list(&object.data["webhooks"]).iter();
        let lacking = webhooks.filter(|webhook| webhook["clientConfig"]["caBundle"] != root.as_str());
        Some(lacking.map(|webhook| text(&webhook["name"]).to_owned()).collect::<Vec<_>>())
    };
    let (store, only_ours) = (Store::default(), Config::default().fields(&format!("metadata.name={WEBHOOKS}")));
    let api = Api::<DynamicObject>::all_with(operator.client.clone(), &kind);
    let repair = async {
        let mut changes = store.subscribe();
        loop {
            match store.get("", WEBHOOKS).as_deref().map(Vec::as_slice) {
                None => {}
                Some([]) => published.notify_one(),
                Some::<&[String]>(names) => {
                    let webhooks = names.iter().map(|name| json!({"name": name, "clientConfig": {"caBundle": root}}));
                    let patch = Patch::Strategic(json!({"webhooks": webhooks.collect::<Vec<_>>()}));
                    if let Err(error) = api.patch(WEBHOOKS, &Default::default(), &patch).await {
                        tracing::warn!(kind = kind.kind, %error, "cannot publish the root certificate");
                    }
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
            let _ = tokio::time::timeout(Duration::from_secs(5), changes.changed()).await;
        }
    };
    tokio::select! {
        () = store.follow(operator.client.clone(), kind.clone(), only_ours, lacking, || ()) => {}
        () = repair => {}
    }
}
