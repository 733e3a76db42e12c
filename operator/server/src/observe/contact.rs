//! Notices a silent API server. A connection that a firewall or a load balancer has forgotten gives no error, and a
//! Lockdown would wait behind it.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// The API server ends each watch after this long, so a healthy connection is never silent for longer.
pub const WATCH_SECONDS: u32 = 10;
/// After this much silence a connection is closed, in the pool too. A watch can meet two such, one after the other.
const SILENCE: Duration = Duration::from_secs(15);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PROBE_PAUSE: Duration = Duration::from_secs(2);
/// After this long with no answer, a replica's sidecars are better off with another.
const CUT_OFF: Duration = Duration::from_secs(20);

pub async fn client() -> kube::Result<kube::Client> {
    let mut config = kube::Config::infer().await.map_err(kube::Error::InferConfig)?;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    config.read_timeout = Some(SILENCE);
    config.reset_reader_on_write = true;
    config.try_into()
}

/// Keeps `cut_off` true while new connections get no answer either. Runs for ever.
pub async fn probe(client: &kube::Client, cut_off: watch::Sender<bool>) {
    loop {
        let answer = async {
            // An error with a status is an answer too.
            while !matches!(
                timeout(CONNECT_TIMEOUT, client.apiserver_version()).await,
                Ok(Ok(_) | Err(kube::Error::Api(_)))
            ) {
                sleep(PROBE_PAUSE / 4).await;
            }
        };
        let silent = timeout(CUT_OFF, answer).await.is_err();
        if cut_off.send_if_modified(|was| std::mem::replace(was, silent) != silent) {
            match silent {
                true => tracing::warn!("the API server does not answer; sending sidecars to the other replicas"),
                false => tracing::info!("the API server answers again"),
            }
        }
        sleep(PROBE_PAUSE).await;
    }
}
