//! A node of the test's own: a kubelet's folder of pods, and `outrider node-agent` with NET_ADMIN alone.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use tempfile::TempDir;

use super::network::API;

pub struct Node {
    folder: TempDir,
    pub agent: Option<Child>,
}

/// The program still runs as root, so that it can reach the test's files.
pub fn keep_only(kept: CapabilitySet, command: &mut Command) {
    let shed = move || {
        for capability in CapabilitySet::all().difference(kept).iter_names().map(|(_, capability)| capability) {
            // An older kernel lacks some.
            let _ = remove_capability_from_bounding_set(capability);
        }
        Ok(())
    };
    // SAFETY: the closure makes system calls and allocates nothing.
    unsafe { command.pre_exec(shed) };
}

impl Node {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("pods")).unwrap();
        Self { folder, agent: None }
    }

    /// The world is the node's own network, so start this there.
    pub fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_outrider"));
        command.env_clear().current_dir(&self.folder).stderr(File::create(self.folder.path().join("log")).unwrap());
        keep_only(CapabilitySet::NET_ADMIN, command.args(["node-agent", "--pods-dir=pods", "--node-address", API[0]]));
        command
    }

    pub fn stop(&mut self) {
        if let Some(mut agent) = self.agent.take() {
            let _ = agent.kill();
            let _ = agent.wait();
        }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    /// Makes a pod's state volume.
    pub fn volume(&self, pod: &str) -> PathBuf {
        let volume = self.folder.path().join(format!("pods/{pod}/volumes/kubernetes.io~empty-dir/outrider-state"));
        fs::create_dir_all(&volume).unwrap();
        volume
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.stop();
        if std::thread::panicking() {
            eprintln!("--- the node agent's log\n{}", self.log());
        }
    }
}
