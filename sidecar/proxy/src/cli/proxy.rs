//! `outrider proxy`: the sidecar as a plain HTTP proxy, with no cluster.

use std::net::{SocketAddr, ToSocketAddrs};
use std::process::ExitCode;

use outrider_control::pod::path;
use outrider_runtime::Role;

use crate::connection::listen::{self, Arrival};
use crate::proxy::{Proxy, termination};
use crate::settings::Settings;
use crate::{admin, resources, tls};

#[derive(clap::Args)]
#[group(id = "proxy")]
pub struct Args {
    /// Where to accept clients, such as 127.0.0.1:8080. With port 0 the log names the port that was chosen.
    #[arg(long, env = "OUTRIDER_LISTEN", value_name = "ADDR", value_parser = address)]
    listen: SocketAddr,
    /// Where to serve /readyz, /livez and /metrics.
    #[arg(long, env = "OUTRIDER_ADMIN_LISTEN", value_name = "ADDR", value_parser = address)]
    admin_listen: Option<SocketAddr>,
    #[command(flatten)]
    settings: Settings,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let address = text.replace("localhost:", "127.0.0.1:").to_socket_addrs().ok().and_then(|mut found| found.next());
    address.ok_or("use an address and a port, such as 127.0.0.1:8080".into())
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    static READY: admin::Ready = admin::Ready::new();
    let _log = outrider_telemetry::log_in_background()?;
    let executor = resources::executor(&args.settings.limits)?;
    let outcome = executor.block_on(async {
        let terminated = termination()?;
        let (proxy, roots) = Proxy::start(args.settings, Role::Proxy).await?;
        let state_dir = proxy.runtime.state_dir();
        tls::publish(state_dir, &proxy.authority, &roots)?;
        drop(roots);
        outrider_budget::trim_heap();

        // Only now, so that whoever waits for the port finds the CA file and a policy in force.
        if let Some(address) = args.admin_listen {
            let listener = listen::bind(address)?;
            tracing::info!("probes and metrics at {}", listener.local_addr()?);
            tokio::spawn(admin::serve(listener, &READY));
        }
        let listener = listen::bind(args.listen)?;
        let ca = state_dir.join(path::file_name(path::CA));
        tracing::info!("listening on {} with the CA in {}", listener.local_addr()?, ca.display());
        listen::spawn(proxy, listener, Arrival::Explicit);
        READY.get_or_init(|| proxy);

        terminated.await;
        proxy.stop().await;
        Ok(ExitCode::SUCCESS)
    });
    executor.shutdown_background();
    outcome
}
