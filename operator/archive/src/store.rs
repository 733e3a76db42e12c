//! The few operations that the archive needs of a folder or a bucket, each under a time limit.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};

/// The client would try again for minutes, while a sidecar waits.
const TIMEOUT: Duration = Duration::from_secs(20);
const BULK_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("audit.archive.url must be s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX")]
    Url,
    #[error(transparent)]
    Store(#[from] object_store::Error),
    #[error("the store gave no answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

#[derive(Clone)]
pub struct Store(Arc<dyn ObjectStore>);

impl Store {
    /// `options` are the providers' usual variables, such as `AWS_REGION`.
    pub fn connect(url: &str, options: impl IntoIterator<Item = (String, String)>) -> Result<Self, StoreError> {
        if let Some(folder) = url.strip_prefix("file://") {
            return Ok(Self(Arc::new(
                LocalFileSystem::new_with_prefix(folder)?.with_automatic_cleanup(true).with_fsync(true),
            )));
        }
        let is_providers =
            |(name, _): &(String, String)| ["AWS_", "GOOGLE_", "AZURE_"].iter().any(|it| name.starts_with(it));
        let url = url.parse().map_err(|_| StoreError::Url)?;
        let (store, prefix) = object_store::parse_url_opts(&url, options.into_iter().filter(is_providers))?;
        Ok(Self(Arc::new(PrefixStore::new(store, prefix))))
    }

    pub(crate) async fn put(&self, name: &str, content: Vec<u8>) -> Result<(), StoreError> {
        tokio::time::timeout(TIMEOUT, self.0.put(&name.into(), content.into())).await??;
        Ok(())
    }

    /// None if there is no such object.
    pub(crate) async fn get(&self, name: &str) -> Result<Option<Bytes>, StoreError> {
        match tokio::time::timeout(TIMEOUT, async { self.0.get(&name.into()).await?.bytes().await }).await? {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            content => Ok(Some(content?)),
        }
    }

    /// The names and sizes of the objects in a folder and below it.
    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<(String, u64)>, StoreError> {
        let objects = self.0.list(Some(&folder.into())).map_ok(|object| (object.location.into(), object.size));
        Ok(tokio::time::timeout(BULK_TIMEOUT, objects.try_collect()).await??)
    }

    pub(crate) async fn delete(&self, names: Vec<String>) -> Result<(), StoreError> {
        let deleted = self.0.delete_stream(stream::iter(names).map(|name| Ok(Path::from(name))).boxed());
        let failed =
            deleted.filter_map(async |it| it.err().filter(|it| !matches!(it, object_store::Error::NotFound { .. })));
        tokio::time::timeout(BULK_TIMEOUT, std::pin::pin!(failed).next())
            .await?
            .map_or(Ok(()), |error| Err(error.into()))
    }
}
