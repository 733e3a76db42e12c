//! Pulls and pushes in the CNCF Wasm OCI artifact layout: one config and one `application/wasm` layer.

use std::error::Error as _;
use std::future::Future;
use std::time::Duration;

use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol, Config, ImageLayer};
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::manifest::{OCI_IMAGE_MEDIA_TYPE, OciImageManifest, OciManifest, WASM_LAYER_MEDIA_TYPE};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use outrider_component::{JUDGE, LOG, Module, ModuleError, digest};
use outrider_control::display::one_line;

use crate::addresses::AddressRule;
use crate::reader::Reader;
use crate::{Credentials, FetchError, Pulled, Settings, reference};

const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
const LAYER_TYPE: &str = "application/wasm";
const DEADLINE: Duration = Duration::from_secs(60);
/// A manifest of one layer has under a kilobyte.
const MAX_MANIFEST_BYTES: usize = 256 << 10;

pub(crate) struct Repository {
    config: ClientConfig,
    reference: Reference,
    auth: RegistryAuth,
    max_bytes: usize,
}

impl Repository {
    pub(crate) fn open(settings: &Settings, reference: &str, credentials: &Credentials) -> Result<Self, FetchError> {
        let reference = reference::parse(reference, &settings.allowed_registries)?;
        let plain = settings.plain_http_registries.iter().map(|host| host.trim().to_ascii_lowercase());
        let config = ClientConfig {
            extra_root_certificates: roots(settings)?,
            protocol: ClientProtocol::HttpsExcept(plain.collect()),
            connect_timeout: Some(Duration::from_secs(10)),
            use_monolithic_push: true,
            user_agent: concat!("outrider/", env!("CARGO_PKG_VERSION")),
            ..ClientConfig::default()
        };
        let auth = credentials.for_repository(reference.registry(), reference.repository());
        Ok(Self { config, reference, auth, max_bytes: settings.max_module_bytes })
    }

    pub(crate) async fn pull(&self, addresses: AddressRule) -> Result<Pulled, FetchError> {
        let explain = |error| explain(&self.reference, error);
        let mut reader = Reader::new(&self.config, &self.reference, &self.auth, addresses).map_err(explain)?;
        let body = ask(&self.reference, reader.manifest(MAX_MANIFEST_BYTES)).await?;
        if body.len() > MAX_MANIFEST_BYTES {
            return Err(FetchError::NotWasm(format!("its manifest is larger than {MAX_MANIFEST_BYTES} bytes")));
        }
        let actual = digest(&body);
        if let Some(expected) = self.reference.digest().filter(|expected| *expected != actual) {
            return Err(ModuleError::WrongDigest { expected: expected.to_owned(), actual }.into());
        }
        let manifest: OciManifest = serde_json::from_slice(&body).map_err(|error| explain(error.into()))?;
        let OciManifest::Image(manifest) = manifest else {
            return Err(FetchError::NotWasm("it is an index of images".to_owned()));
        };
        let layer = match manifest.layers.as_slice() {
            [layer] if [LAYER_TYPE, WASM_LAYER_MEDIA_TYPE].contains(&layer.media_type.as_str()) => layer,
            layers => {
                let types: Vec<_> = layers.iter().map(|layer| layer.media_type.as_str()).collect();
                let found = one_line(&types.join(", "), 200);
                return Err(FetchError::NotWasm(format!("it needs one layer of type {LAYER_TYPE}, and has [{found}]")));
            }
        };
        if usize::try_from(layer.size).map_or(true, |size| size > self.max_bytes) {
            return Err(ModuleError::TooLarge { limit: self.max_bytes }.into());
        }
        let bytes = ask(&self.reference, reader.blob(&layer.digest, self.max_bytes)).await?;
        let module = Module::with_digest(&bytes, &one_line(&layer.digest, 200), self.max_bytes)?;
        Ok(Pulled { module, pinned: pinned(&self.reference, &actual) })
    }

    pub(crate) async fn push(self, module: &Module) -> Result<String, FetchError> {
        // With no time of creation, the same module always gets the same digest.
        let config = serde_json::json!({
            "architecture": "wasm",
            "os": "wasip2",
            "created": "1970-01-01T00:00:00Z",
            "layerDigests": [module.digest()],
            "component": {"exports": [JUDGE], "imports": [LOG]},
        });
        let config = Config::new(config.to_string().into_bytes(), CONFIG_TYPE.to_owned(), None);
        let layers = [ImageLayer::new(module.bytes().to_vec(), LAYER_TYPE.to_owned(), None)];
        let mut manifest = OciImageManifest::build(&layers, &config, None);
        manifest.media_type = Some(OCI_IMAGE_MEDIA_TYPE.to_owned());

        // The manifest is sent as bytes, so that its digest is known without asking what the tag now points to.
        let client = Client::try_from(self.config).map_err(|error| explain(&self.reference, error))?;
        ask(&self.reference, async {
            client.store_auth_if_needed(self.reference.resolve_registry(), &self.auth).await;
            client.push_blob(&self.reference, layers[0].data.clone(), module.digest()).await?;
            client.push_blob(&self.reference, config.data.clone(), &manifest.config.digest).await?;
            let body = serde_json::to_vec(&manifest)?;
            let pinned = pinned(&self.reference, &digest(&body));
            let content_type = http::HeaderValue::from_static(OCI_IMAGE_MEDIA_TYPE);
            client.push_manifest_raw(&self.reference, body, content_type).await?;
            Ok(pinned)
        })
        .await
    }
}

fn pinned(reference: &Reference, digest: &str) -> String {
    format!("oci://{}/{}@{digest}", reference.registry(), reference.repository())
}

async fn ask<T>(
    reference: &Reference,
    request: impl Future<Output = Result<T, OciDistributionError>>,
) -> Result<T, FetchError> {
    let late = || std::io::Error::other(format!("no answer in {} s", DEADLINE.as_secs())).into();
    let result = tokio::time::timeout(DEADLINE, request).await.unwrap_or_else(|_| Err(late()));
    result.map_err(|error| explain(reference, error))
}

fn roots(settings: &Settings) -> Result<Vec<Certificate>, FetchError> {
    let Some(path) = &settings.registry_ca else { return Ok(Vec::new()) };
    let bad = |cause: &str| FetchError::BadCa(format!("{}: {cause}", path.display()));
    let file = std::fs::read(path).map_err(|error| bad(&error.to_string()))?;
    let blocks = pem::parse_many(file).map_err(|error| bad(&error.to_string()))?;
    let roots: Vec<_> = blocks
        .into_iter()
        .filter(|block| block.tag() == "CERTIFICATE")
        .map(|block| Certificate { encoding: CertificateEncoding::Der, data: block.into_contents() })
        .collect();
    if roots.is_empty() {
        return Err(bad("it holds no PEM certificate"));
    }
    Ok(roots)
}

/// Never repeats a reply's body: a policy's author picks the host, and reads the status.
fn explain(reference: &Reference, error: OciDistributionError) -> FetchError {
    use OciDistributionError as E;
    let registry = reference.registry().to_owned();
    let cause = match error {
        E::AuthenticationFailure(_) | E::UnauthorizedError { .. } | E::ServerError { code: 401 | 403, .. } => {
            return FetchError::Unauthorized { registry };
        }
        E::ImageManifestNotFoundError(_) | E::ServerError { code: 404, .. } => return not_found(reference),
        E::RegistryError { envelope, .. } => match envelope.errors.first().map(|error| &error.code) {
            Some(OciErrorCode::Unauthorized | OciErrorCode::Denied) => return FetchError::Unauthorized { registry },
            Some(OciErrorCode::ManifestUnknown | OciErrorCode::NameUnknown | OciErrorCode::NotFound) => {
                return not_found(reference);
            }
            Some(OciErrorCode::Other(_)) | None => "it answered with an error".to_owned(),
            Some(code) => format!("it answered {code:?}"),
        },
        E::ServerError { code: status @ (429 | 503), message, .. } => {
            return FetchError::Busy { registry, status, retry_after: message };
        }
        E::ServerError { code, .. } => format!("it answered with status {code}"),
        E::RequestError(error) if got_no_tls(&error) => {
            "it does not speak TLS; if that is meant, list it in OUTRIDER_PLAIN_HTTP_REGISTRIES (to push, pass \
             --plain-http)"
                .to_owned()
        }
        E::RequestError(error) => {
            let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
            root.map_or_else(|| error.to_string(), ToString::to_string)
        }
        E::IoError(error) => error.to_string(),
        _ => "its answer is not that of an OCI registry".to_owned(),
    };
    FetchError::Registry { registry, cause: one_line(&cause, 300) }
}

/// Whether the server answered the handshake with something other than TLS.
fn got_no_tls(error: &(dyn std::error::Error + 'static)) -> bool {
    if let Some(error) = error.downcast_ref::<rustls::Error>() {
        return matches!(error, rustls::Error::InvalidMessage(_));
    }
    // The `source` of an I/O error skips the error that it wraps.
    match error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref) {
        Some(wrapped) => got_no_tls(wrapped),
        None => error.source().is_some_and(got_no_tls),
    }
}

fn not_found(reference: &Reference) -> FetchError {
    FetchError::NotFound { reference: format!("oci://{}", reference.whole()) }
}
