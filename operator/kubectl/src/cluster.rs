//! The connection to the API server, chosen by kubectl's usual flags.

use std::error::Error;
use std::fmt::Debug;
use std::path::PathBuf;

use k8s_openapi::NamespaceResourceScope;
use kube::api::ListParams;
use kube::config::{InferConfigError, KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Api, Client, Config, Resource};
use serde::de::DeserializeOwned;

/// A failed request, in the API server's own words and not as a dump of its reply.
#[derive(Debug, thiserror::Error)]
#[error("{}", describe(.0))]
pub struct ApiError(pub kube::Error);

fn describe(error: &kube::Error) -> String {
    match error {
        // The reply for an object that is missing quotes its name.
        kube::Error::Api(status) if status.code == 404 && !status.message.contains('"') => {
            "the Outrider chart is not installed".into()
        }
        kube::Error::Api(status) => status.message.clone(),
        _ => {
            let causes = std::iter::successors(Some(error as &dyn Error), |&cause| cause.source());
            causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
    #[error("no cluster is configured; set KUBECONFIG or pass --kubeconfig: {0}")]
    NotConfigured(#[from] InferConfigError),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("can't list {plural}: {cause}")]
    List { plural: String, cause: ApiError },
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The kubeconfig file.
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context.
    #[arg(long, global = true)]
    context: Option<String>,
    /// The kubeconfig cluster.
    #[arg(long, global = true)]
    cluster: Option<String>,
    /// The kubeconfig user.
    #[arg(long, global = true)]
    user: Option<String>,
    /// A user to impersonate.
    #[arg(long = "as", global = true, value_name = "USER")]
    impersonate: Option<String>,
    /// A group to impersonate.
    #[arg(long = "as-group", global = true, value_name = "GROUP")]
    impersonate_groups: Vec<String>,
    /// The namespace. Default: the context's.
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// Look in every namespace.
    #[arg(short = 'A', long, global = true)]
    all_namespaces: bool,
}

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    pub all_namespaces: bool,
}

impl Connection {
    pub async fn open(&self) -> Result<Cluster, ClusterError> {
        let (context, cluster, user) = (self.context.clone(), self.cluster.clone(), self.user.clone());
        let chosen = context.is_some() || cluster.is_some() || user.is_some();
        let options = KubeConfigOptions { context, cluster, user };
        let mut config = match &self.kubeconfig {
            Some(file) => Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?,
            None if chosen => Config::from_kubeconfig(&options).await?,
            None => Config::infer().await?,
        };
        if self.impersonate.is_some() {
            config.auth_info.impersonate.clone_from(&self.impersonate);
            config.auth_info.impersonate_groups = Some(self.impersonate_groups.clone());
        }
        // A followed log may be quiet for any length of time.
        config.read_timeout = None;
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        Ok(Cluster { client: config.try_into().map_err(ApiError)?, namespace, all_namespaces: self.all_namespaces })
    }
}

/// A namespaced kind that can be listed.
pub trait Listed:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned
{
}

impl<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned> Listed for K {}

impl Cluster {
    pub fn api<K: Listed>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// The objects of the chosen namespace, or of all, that a label selector matches.
    pub async fn list<K: Listed>(&self, selector: &str) -> Result<Vec<K>, ClusterError> {
        let api = if self.all_namespaces { Api::all(self.client.clone()) } else { self.api(&self.namespace) };
        let listed = api.list(&ListParams::default().labels(selector)).await;
        let failed = |error| ClusterError::List { plural: K::plural(&()).into(), cause: ApiError(error) };
        Ok(listed.map_err(failed)?.items)
    }

    /// Where a command looked, for its messages.
    pub fn place(&self) -> String {
        if self.all_namespaces { "any namespace".into() } else { format!("namespace {}", self.namespace) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_kind_is_told_apart_from_a_missing_object() {
        let not_found = |message: &str| {
            let status = serde_json::from_value(serde_json::json!({"code": 404, "message": message})).unwrap();
            ApiError(kube::Error::Api(status)).to_string()
        };
        assert_eq!(not_found("404 page not found"), "the Outrider chart is not installed");
        assert_eq!(not_found(r#"toolpins "a" not found"#), r#"toolpins "a" not found"#);
    }
}
