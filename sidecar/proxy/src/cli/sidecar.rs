//! `outrider sidecar`: what the webhook adds to a pod.

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use outrider_control::pod::{self, Capture, env, path, port};
use outrider_runtime::Role;

use crate::connection::listen::{self, Arrival};
use crate::proxy::{Proxy, termination};
use crate::settings::Settings;
use crate::{admin, capture, dns, resources, tls};

/// Exempts the sidecar's own sockets from capture. It uses none of the bits that kube-proxy does.
const SOCKET_MARK: u32 = 0x0bd;

#[derive(clap::Args)]
#[group(id = "sidecar")]
pub struct Args {
    /// How traffic gets here: `transparent` installs packet rules, and `proxy` relies on HTTPS_PROXY.
    #[arg(long, env = env::CAPTURE, value_name = "MODE", default_value = "transparent")]
    capture: Capture,
    /// Where to put what the agent needs: the CA, trust bundles, this program and its socket.
    #[arg(long, env = env::SHARED_DIR, value_name = "DIR", default_value = path::SHARED)]
    shared_dir: PathBuf,
    #[command(flatten)]
    settings: Settings,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.capture == Capture::Transparent {
        refuse_to_capture_a_host()?;
        let rules = capture::Capture { tcp_port: port::CAPTURE, dns_port: port::DNS, mark: SOCKET_MARK };
        capture::install(rules, pod::SIDECAR_UID)?;
        outrider_telemetry::set_socket_mark(SOCKET_MARK);
    }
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
    let (proxy, roots) = Proxy::start(args.settings, role).await?;
    tls::publish(&args.shared_dir, &proxy.authority, &roots)?;
    share_program(&args.shared_dir)?;
    drop(roots);
    resources::shed_start_up();
    crate::stdio::serve(proxy, &args.shared_dir).context("cannot open the stdio socket")?;

    let has_ipv6 = std::net::UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
    for loopback in
        [IpAddr::from(Ipv4Addr::LOCALHOST)].into_iter().chain(has_ipv6.then_some(Ipv6Addr::LOCALHOST.into()))
    {
        listen::spawn(proxy, listen::bind((loopback, port::PROXY).into())?, Arrival::Explicit);
        if args.capture == Capture::Transparent {
            listen::spawn(proxy, listen::bind((loopback, port::CAPTURE).into())?, Arrival::Captured);
            dns::server::spawn(proxy, (loopback, port::DNS).into()).await?;
        }
    }
    tracing::info!(capture = args.capture.as_str(), "ready");
    Ok(READY.get_or_init(|| proxy))
}

/// A copy left by an earlier start stays: the agent's container has that very file mounted.
fn share_program(shared_dir: &Path) -> anyhow::Result<()> {
    let copy = shared_dir.join(path::file_name(path::PROGRAM));
    if !copy.exists() {
        let program = File::open("/proc/self/exe").context("cannot read this program to share it")?;
        tls::write_atomically(&copy, program, 0o755)?;
    }
    Ok(())
}
