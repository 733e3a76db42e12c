//! The connection to the API server, chosen by kubectl's usual flags.

use std::fmt::Debug;
use std::path::PathBuf;

use anyhow::Context;
use k8s_openapi::NamespaceResourceScope;
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource};
use serde::de::DeserializeOwned;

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
    pub async fn open(&self) -> anyhow::Result<Cluster> {
        let (context, cluster, user) = (self.context.clone(), self.cluster.clone(), self.user.clone());
        let chosen = context.is_some() || cluster.is_some() || user.is_some();
        let options = KubeConfigOptions { context, cluster, user };
        let mut config = match &self.kubeconfig {
            Some(file) => Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?,
            None if chosen => Config::from_kubeconfig(&options).await?,
            None => Config::infer().await.context("no cluster is configured; set KUBECONFIG or pass --kubeconfig")?,
        };
        if self.impersonate.is_some() {
            config.auth_info.impersonate.clone_from(&self.impersonate);
            config.auth_info.impersonate_groups = Some(self.impersonate_groups.clone());
        }
        // A followed log may be quiet for any length of time.
        config.read_timeout = None;
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        Ok(Cluster { client: config.try_into()?, namespace, all_namespaces: self.all_namespaces })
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
    pub async fn list<K: Listed>(&self, selector: &str) -> anyhow::Result<Vec<K>> {
        let api = if self.all_namespaces { Api::all(self.client.clone()) } else { self.api(&self.namespace) };
        let listed = api.list(&ListParams::default().labels(selector)).await;
        Ok(listed.with_context(|| format!("can't list {}", K::plural(&())))?.items)
    }

    /// Where a command looked, for its messages.
    pub fn place(&self) -> String {
        if self.all_namespaces { "any namespace".into() } else { format!("namespace {}", self.namespace) }
    }
}

/// An error with its causes, and the API server's own words in place of a dump of its reply.
pub fn describe(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        if let Some(kube::Error::Api(status)) = cause.downcast_ref() {
            let no_such_kind = status.code == 404 && !status.message.contains('"');
            parts.push(if no_such_kind {
                "the Outrider chart is not installed".into()
            } else {
                status.message.clone()
            });
            break;
        }
        parts.push(cause.to_string());
    }
    parts.join(": ")
}
