//! Reads from a registry with a limit on every reply. A policy's author picks the host, and `oci_client` would take
//! a manifest, a token or an error of any size into the operator's memory.

use http::{StatusCode, header};
use oci_client::Reference;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::secrets::RegistryAuth;
use reqwest::{Certificate, Client, RequestBuilder, Response};

use crate::addresses::AddressRule;

type Result<T> = std::result::Result<T, OciDistributionError>;

const MAX_TOKEN_BYTES: usize = 64 << 10;
/// Indexes too, so that one is refused as what it is.
const MANIFEST_TYPES: [&str; 4] =
    [OCI_IMAGE_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, IMAGE_MANIFEST_LIST_MEDIA_TYPE];

/// Each read stops just past its limit, so a result longer than the limit means that there was too much.
pub(crate) struct Reader<'a> {
    client: Client,
    addresses: AddressRule,
    reference: &'a Reference,
    base: String,
    login: &'a RegistryAuth,
    /// What the registry has asked for.
    sent: RegistryAuth,
}

impl<'a> Reader<'a> {
    pub fn new(
        config: &ClientConfig,
        reference: &'a Reference,
        login: &'a RegistryAuth,
        addresses: AddressRule,
    ) -> Result<Self> {
        let roots = config.extra_root_certificates.iter().map(Certificate::try_from).collect::<Result<Vec<_>>>()?;
        let mut builder = addresses.enforce(Client::builder()).tls_certs_merge(roots).user_agent(config.user_agent);
        if let Some(timeout) = config.connect_timeout {
            builder = builder.connect_timeout(timeout);
        }
        let host = reference.resolve_registry();
        let plain = matches!(&config.protocol, ClientProtocol::HttpsExcept(hosts) if hosts.iter().any(|it| it == host));
        let base = format!("{}://{host}/v2/{}", if plain { "http" } else { "https" }, reference.repository());
        Ok(Self { client: builder.build()?, addresses, reference, base, login, sent: RegistryAuth::Anonymous })
    }

    pub async fn manifest(&mut self, limit: usize) -> Result<Vec<u8>> {
        let version = self.reference.digest().or(self.reference.tag()).unwrap_or("latest");
        self.get(&format!("{}/manifests/{version}", self.base), &MANIFEST_TYPES.join(", "), limit).await
    }

    /// Asks by digest alone, so that a layer's `urls` lead nowhere.
    pub async fn blob(&mut self, digest: &str, limit: usize) -> Result<Vec<u8>> {
        self.get(&format!("{}/blobs/{digest}", self.base), "*/*", limit).await
    }

    async fn get(&mut self, url: &str, accept: &str, limit: usize) -> Result<Vec<u8>> {
        let request = || self.client.get(url).header(header::ACCEPT, accept);
        let mut response = self.send(authorized(request(), &self.sent)).await?;
        // A host that the registry redirects to may not ask for the registry's login.
        let from_registry = reqwest::Url::parse(url).is_ok_and(|asked| asked.origin() == response.url().origin());
        if response.status() == StatusCode::UNAUTHORIZED && from_registry {
            self.sent = self.answer(&response).await?;
            response = self.send(authorized(request(), &self.sent)).await?;
        }
        read(response, limit).await
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let request = request.build()?;
        self.addresses.check(request.url()).map_err(std::io::Error::other)?;
        Ok(self.client.execute(request).await?)
    }

    /// A token from the service that the challenge names, or else the login itself.
    async fn answer(&self, refusal: &Response) -> Result<RegistryAuth> {
        let headers = refusal.headers().get_all(header::WWW_AUTHENTICATE).iter();
        let challenges = headers.filter_map(|value| http_auth::parse_challenges(value.to_str().ok()?).ok());
        let bearer = challenges.flatten().find(|challenge| challenge.scheme.eq_ignore_ascii_case("Bearer"));
        let parameter = |name: &str| {
            let (_, value) = bearer.as_ref()?.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
            Some(value.to_unescaped())
        };
        let Some(realm) = parameter("realm") else { return Ok(self.login.clone()) };
        let mut query = vec![("scope", format!("repository:{}:pull", self.reference.repository()))];
        query.extend(parameter("service").map(|service| ("service", service)));
        let response = self.send(authorized(self.client.get(realm).query(&query), self.login)).await?;
        let granted: serde_json::Value = serde_json::from_slice(&read(response, MAX_TOKEN_BYTES).await?)?;
        let token = granted["token"].as_str().or(granted["access_token"].as_str());
        let token = token.ok_or_else(|| OciDistributionError::AuthenticationFailure(String::new()))?;
        Ok(RegistryAuth::Bearer(token.to_owned()))
    }
}

fn authorized(request: RequestBuilder, auth: &RegistryAuth) -> RequestBuilder {
    match auth {
        RegistryAuth::Anonymous => request,
        RegistryAuth::Basic(user, password) => request.basic_auth(user, Some(password)),
        RegistryAuth::Bearer(token) => request.bearer_auth(token),
    }
}

async fn read(mut response: Response, limit: usize) -> Result<Vec<u8>> {
    if response.status() != StatusCode::OK {
        let code = response.status().as_u16();
        let retry_after = response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok());
        let message = retry_after.unwrap_or_default().to_owned();
        return Err(OciDistributionError::ServerError { code, url: String::new(), message });
    }
    let mut bytes = Vec::new();
    while bytes.len() <= limit
        && let Some(chunk) = response.chunk().await?
    {
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}
