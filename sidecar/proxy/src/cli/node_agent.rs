//! `outrider node-agent`: what the chart's DaemonSet runs.

use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;

use crate::node_agent::{self, NodeAgent};
use crate::proxy::termination;
use crate::resources;

#[derive(clap::Args)]
#[group(id = "node-agent")]
pub struct Args {
    /// The kubelet's folder of pods.
    #[arg(long, value_name = "DIR")]
    pods_dir: PathBuf,
    /// An address of this node. A network namespace that has it is never captured.
    #[arg(long, value_name = "IP")]
    node_address: IpAddr,
    /// Run on a kernel with no Landlock, where nothing keeps this program from the pods' Secrets.
    #[arg(long)]
    allow_no_landlock: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let folder = args.pods_dir.display();
    let mut agent = NodeAgent::new(&args.pods_dir, args.node_address)
        .with_context(|| format!("cannot open {folder} with openat2, which needs Linux 5.6"))?;
    let landlock = node_agent::confine(&args.pods_dir).context("cannot give up access to files")?;
    if !landlock {
        let risk = "this kernel has no Landlock, so nothing keeps the node agent from the files of this node's pods";
        anyhow::ensure!(
            args.allow_no_landlock,
            "{risk}. Use Linux 5.13 or later with `landlock` in its `lsm=` list, or accept that with the chart's value \
             nodeCapture.requireLandlock=false"
        );
        tracing::warn!("{risk}");
    }
    let _log = outrider_telemetry::log_in_background()?;
    resources::raise_descriptor_limit();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut terminated = std::pin::pin!(termination()?);
        tracing::info!(landlock, "ready");
        loop {
            agent.poll().with_context(|| format!("cannot list {folder}"))?;
            if tokio::time::timeout(node_agent::POLL, &mut terminated).await.is_ok() {
                return Ok(ExitCode::SUCCESS);
            }
        }
    })
}
