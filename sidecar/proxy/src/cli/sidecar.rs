//! `outrider sidecar`: what the webhook adds to a pod.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use outrider_control::pod::{self, Capture, env, path, port};
use outrider_runtime::Role;

use crate::connection::listen::{self, Arrival};
use crate::proxy::{Proxy, termination};
use crate::settings::Settings;
use crate::{admin, capture, dns, program, resources, start_gate, tls};

#[derive(clap::Args)]
#[group(id = "sidecar")]
pub struct Args {
    /// How traffic gets here: `transparent` installs packet rules, `node` has the node agent install them, and
    /// `proxy` relies on HTTPS_PROXY.
    #[arg(long, env = env::CAPTURE, value_name = "MODE", default_value = "transparent")]
    capture: Capture,
    /// Where to put what the agent needs: the CA, trust bundles, a launcher of this program, and sockets.
    #[arg(long, env = env::SHARED_DIR, value_name = "DIR", default_value = path::SHARED)]
    shared_dir: PathBuf,
    #[command(flatten)]
    settings: Settings,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.capture == Capture::Transparent {
        refuse_to_capture_a_host()?;
    }
    start_gate::close(&args.shared_dir).context("cannot hold back the pod's containers")?;
    if args.capture == Capture::Transparent {
        capture::install(pod::SIDECAR_UID)?;
    }
    let _log = outrider_telemetry::log_in_background()?;
    let executor = resources::executor(&args.settings.limits)?;
    let outcome = executor.block_on(async {
        let mut terminated = std::pin::pin!(termination()?);
        let proxy = tokio::select! {
            started = start(args) => started?,
            () = &mut terminated => return Ok(ExitCode::SUCCESS),
        };
        terminated.await;
        proxy.stop().await;
        Ok(ExitCode::SUCCESS)
    });
    executor.shutdown_background();
    outcome
}

/// The rules outlive the process. Run by mistake on a workstation, they would cut it off.
fn refuse_to_capture_a_host() -> anyhow::Result<()> {
    anyhow::ensure!(
        std::env::var_os(env::POD_NAME).is_some(),
        "`outrider sidecar` captures all traffic of its network namespace, so it runs only in a pod ({} is not set); \
         elsewhere, use `outrider proxy`",
        env::POD_NAME
    );
    Ok(())
}

async fn start(args: Args) -> anyhow::Result<&'static Proxy> {
    static READY: admin::Ready = admin::Ready::new();
    let probes = listen::bind((Ipv6Addr::UNSPECIFIED, port::ADMIN).into())
        .or_else(|_| listen::bind((Ipv4Addr::UNSPECIFIED, port::ADMIN).into()))?;
    tokio::spawn(admin::serve(probes, &READY));

    // With policy files there is no operator to ask.
    let role = if args.settings.runtime.policies.is_empty() { Role::Sidecar } else { Role::Proxy };
    if args.capture == Capture::Node {
        let dns_servers = dns::System::read().overridden_by(&args.settings.upstream).servers;
        capture::await_node_agent(&args.settings.runtime.state_dir(role), &dns_servers).await?;
    }
    let (proxy, roots) = Proxy::start(args.settings, role).await?;
    tls::publish(&args.shared_dir, &proxy.authority, &roots)?;
    program::share(&args.shared_dir).context("cannot share outrider-launcher, which must be beside this program")?;
    drop(roots);
    outrider_budget::trim_heap();
    crate::stdio::serve(proxy, &args.shared_dir).context("cannot open the stdio socket")?;

    let has_ipv6 = std::net::UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
    for loopback in
        [IpAddr::from(Ipv4Addr::LOCALHOST)].into_iter().chain(has_ipv6.then_some(Ipv6Addr::LOCALHOST.into()))
    {
        listen::spawn(proxy, listen::bind((loopback, port::PROXY).into())?, Arrival::Explicit);
        if args.capture != Capture::Proxy {
            listen::spawn(proxy, listen::bind((loopback, port::CAPTURE).into())?, Arrival::Captured);
            dns::server::spawn(proxy, (loopback, port::DNS).into()).await?;
        }
    }
    start_gate::open(&args.shared_dir).context("cannot let the pod's containers start")?;
    tracing::info!(capture = args.capture.as_str(), "ready");
    Ok(READY.get_or_init(|| proxy))
}

/// The container's `postStart` hook.
pub fn await_ready() -> anyhow::Result<ExitCode> {
    start_gate::await_sidecar().context("the sidecar does not listen")?;
    Ok(ExitCode::SUCCESS)
}
