//! Starts and watches the `outrider` program.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::memory::PeakMemory;
use super::{authority, until};

pub struct Program {
    pub folder: TempDir,
    /// Of the explicit proxy.
    pub address: SocketAddr,
    command: Command,
    child: Child,
    peak: PeakMemory,
}

impl Program {
    /// `spec` is the inside of a policy's `spec`, in YAML's flow style.
    pub async fn proxy(spec: &str, flags: &[&str]) -> Self {
        Self::proxy_with(spec, flags, &[]).await
    }

    /// It takes this for its container's limit. Nothing enforces it.
    pub async fn with_memory_limit(spec: &str, bytes: usize) -> Self {
        Self::proxy_with(spec, &[], &[("OUTRIDER_MEMORY_LIMIT_BYTES", &bytes.to_string())]).await
    }

    async fn proxy_with(spec: &str, flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let mut program = Self::spawn(spec, |command| {
            command.envs(variables.iter().copied());
            command.args(["proxy", "--listen", "127.0.0.1:0"]).args(flags);
            command.arg("--resolve=api.test=127.0.0.1,other.test=127.0.0.1,unlisted.test=127.0.0.1");
        });
        program.find_address().await;
        program
    }

    pub fn spawn(spec: &str, arguments: impl FnOnce(&mut Command)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        write_policy(&folder, spec);
        fs::write(folder.path().join("upstream.pem"), authority().0.pem()).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_outrider"));
        arguments(command.env_clear().current_dir(&folder));
        command.args(["--policy", "policy.yaml", "--state-dir", "state", "--upstream-ca", "upstream.pem"]);
        let child = launch(&mut command, &folder);
        Self { folder, address: ([127, 0, 0, 1], 17080).into(), command, peak: PeakMemory::watch(child.id()), child }
    }

    pub async fn find_address(&mut self) {
        self.wait_for_log(" with the CA").await;
        let log = self.log();
        self.address = log.split("listening on ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    }

    pub async fn wait_for_log(&mut self, text: &str) {
        until(|| {
            let ended = self.child.try_wait().unwrap();
            let found = self.log().contains(text);
            assert!(found || ended.is_none(), "the program ended: {}", self.log());
            found
        })
        .await;
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    pub fn audit(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.path("state/audit.jsonl")).unwrap_or_default();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Waits for a record that holds this text.
    pub async fn record(&self, text: &str) -> Value {
        let find = || self.audit().into_iter().find(|record| record.to_string().contains(text));
        until(|| find().is_some()).await;
        find().unwrap()
    }

    pub async fn set_policy(&self, spec: &str) {
        let changes = || self.audit().iter().filter(|record| record["kind"] == "Policy").count();
        let before = changes();
        write_policy(&self.folder, spec);
        until(|| changes() > before).await;
    }

    pub fn status(&self, field: &str) -> String {
        process_status(self.child.id(), field).unwrap()
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.child.id())).unwrap().count()
    }

    /// How far resident memory has risen above that of the program's own code.
    pub fn peak_mebibytes(&self) -> usize {
        self.peak.kibibytes() / 1024
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        until(|| self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap()
    }

    /// Starts it again with the same folders, after it has ended.
    pub fn relaunch(&mut self) {
        self.child = launch(&mut self.command, &self.folder);
        self.peak = PeakMemory::watch(self.child.id());
    }

    pub async fn restart_proxy(&mut self) {
        self.signal(Signal::KILL);
        self.exit().await;
        self.relaunch();
        self.find_address().await;
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let audit = self.audit();
            let last: Vec<_> = audit.iter().rev().take(3).map(Value::to_string).collect();
            eprintln!("--- log\n{}--- last records\n{}", self.log(), last.join("\n"));
        }
    }
}

/// A line of `/proc/PID/status`, while the process has it.
pub fn process_status(process: u32, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    Some(status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?.trim().to_owned())
}

fn launch(command: &mut Command, folder: &TempDir) -> Child {
    let file = |name| File::create(folder.path().join(name)).unwrap();
    command.stdout(file("stdout")).stderr(file("log")).spawn().unwrap()
}

fn write_policy(folder: &TempDir, spec: &str) {
    let policy =
        format!("apiVersion: outrider.dev/v1alpha1\nkind: GuardPolicy\nmetadata: {{name: test}}\nspec: {{{spec}}}\n");
    fs::write(folder.path().join("next.yaml"), policy).unwrap();
    fs::rename(folder.path().join("next.yaml"), folder.path().join("policy.yaml")).unwrap();
}
