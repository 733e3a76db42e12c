//! Registry logins, in the format that pull secrets and `docker login` share.

use std::collections::BTreeMap;

use base64::Engine as _;
use oci_client::secrets::RegistryAuth;
use serde::Deserialize;

use crate::reference::covers;

/// It says where the fault is, and never what stands there.
#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error("not a Docker config: unexpected JSON at line {line}, column {column}")]
    Json { line: usize, column: usize },
    #[error("the `auth` of {0} is not USER:PASSWORD in base64")]
    Auth(String),
}

/// The default has no logins, and pulls anonymously.
#[derive(Clone, Default)]
pub struct Credentials {
    logins: Vec<Login>,
}

#[derive(Clone)]
struct Login {
    scope: String,
    username: String,
    password: String,
}

#[derive(Deserialize)]
struct DockerConfig {
    #[serde(default)]
    auths: BTreeMap<String, Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: String,
    username: String,
    password: String,
}

impl Credentials {
    /// Adds the logins of a Secret's `.dockerconfigjson`, or of `~/.docker/config.json`.
    pub fn add_docker_config(&mut self, json: &[u8]) -> Result<(), CredentialsError> {
        let config: DockerConfig = serde_json::from_slice(json)
            .map_err(|error| CredentialsError::Json { line: error.line(), column: error.column() })?;
        for (scope, entry) in config.auths {
            if !entry.auth.is_empty() {
                let decoded = base64::engine::general_purpose::STANDARD.decode(entry.auth.trim()).ok();
                let pair = decoded.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
                let (username, password) = pair.split_once(':').ok_or_else(|| CredentialsError::Auth(scope.clone()))?;
                self.add(&scope, username, password);
            } else if !entry.username.is_empty() {
                self.add(&scope, &entry.username, &entry.password);
            }
        }
        Ok(())
    }

    /// `scope` is a registry, with or without a scheme and a path.
    pub fn add(&mut self, scope: &str, username: &str, password: &str) {
        let scope = scope.split_once("://").map_or(scope, |(_, rest)| rest).trim_end_matches('/');
        let scope = scope.trim_end_matches("/v1").trim_end_matches("/v2");
        let scope = if scope == "index.docker.io" { "docker.io" } else { scope };
        let password = password.trim_end_matches(['\r', '\n']);
        self.logins.push(Login {
            scope: scope.to_owned(),
            username: username.to_owned(),
            password: password.to_owned(),
        });
    }

    /// The login with the narrowest scope; of equals, the last added.
    pub(crate) fn for_repository(&self, host: &str, name: &str) -> RegistryAuth {
        self.logins
            .iter()
            .filter(|login| covers(&login.scope, host, name))
            .max_by_key(|login| login.scope.len())
            .map_or(RegistryAuth::Anonymous, |login| {
                RegistryAuth::Basic(login.username.clone(), login.password.clone())
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_to_its_own_registry_and_the_narrowest_wins() {
        let auth = base64::engine::general_purpose::STANDARD.encode("wide:a:b");
        let config = serde_json::json!({"auths": {
            "https://ghcr.io/v1/": {"auth": auth},
            "ghcr.io/acme": {"username": "narrow", "password": "c\n"},
            "helper.example": {},
        }});
        let mut credentials = Credentials::default();
        credentials.add_docker_config(config.to_string().as_bytes()).unwrap();
        let basic = |user: &str, password: &str| RegistryAuth::Basic(user.to_owned(), password.to_owned());
        assert_eq!(credentials.for_repository("ghcr.io", "other/guard"), basic("wide", "a:b"));
        assert_eq!(credentials.for_repository("ghcr.io", "acme/guard"), basic("narrow", "c"));
        assert_eq!(credentials.for_repository("ghcr.io.example", "acme/guard"), RegistryAuth::Anonymous);
        assert_eq!(credentials.for_repository("helper.example", "guard"), RegistryAuth::Anonymous);
    }

    #[test]
    fn an_error_does_not_quote_the_secret() {
        let error = Credentials::default().add_docker_config(br#"{"auths": "opensesame"}"#).unwrap_err();
        assert!(!error.to_string().contains("opensesame"), "{error}");
    }
}
