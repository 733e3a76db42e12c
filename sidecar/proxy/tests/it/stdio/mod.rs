//! `outrider stdio` as a process around real child processes, with `outrider audit` and `pins` on what it leaves.

mod bridge;
mod wrapping;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

const NO_WRITES: &str = "{tools: {rules: [{name: no-writes, tools: [write], action: Deny}]}}";

struct Wrapper {
    process: Child,
    lines: Receiver<String>,
    folder: TempDir,
}

impl Wrapper {
    fn start(spec: &str, arguments: &[&str]) -> Self {
        Self::start_with(spec, arguments, &[])
    }

    fn start_with(spec: &str, arguments: &[&str], variables: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        let policy =
            format!("apiVersion: outrider.dev/v1alpha1\nkind: GuardPolicy\nmetadata: {{name: t}}\nspec: {spec}");
        std::fs::write(folder.path().join("policy.yaml"), policy).unwrap();
        let mut process = outrider(&folder, &["stdio", "--policy=policy.yaml", "--state-dir=state"])
            .args(arguments)
            .envs(variables.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(std::fs::File::create(folder.path().join("stderr")).unwrap())
            .spawn()
            .unwrap();
        let (output, (tell, lines)) = (BufReader::new(process.stdout.take().unwrap()), channel());
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| tell.send(line)));
        Self { process, lines, folder }
    }

    fn send(&mut self, line: impl ToString) {
        self.process.stdin.as_mut().unwrap().write_all((line.to_string() + "\n").as_bytes()).unwrap();
    }

    fn line(&self) -> String {
        self.lines.recv_timeout(Duration::from_secs(90)).unwrap_or_else(|_| panic!("no line: {}", self.read("stderr")))
    }

    fn next(&self) -> Value {
        serde_json::from_str(&self.line()).unwrap()
    }

    fn ask(&mut self, message: impl ToString) -> Value {
        self.send(message);
        self.next()
    }

    /// Closes the wrapper's input, and gives its exit status.
    fn finish(&mut self) -> Option<i32> {
        self.process.wait().unwrap().code()
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    fn run(&self, arguments: &[&str]) -> Output {
        outrider(&self.folder, arguments).output().unwrap()
    }
}

impl Drop for Wrapper {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn outrider(folder: &TempDir, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_outrider"));
    command.args(arguments).current_dir(folder.path());
    command
}

fn request(id: u32, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}

fn call(id: u32, tool: &str, text: &str) -> Value {
    request(id, "tools/call", json!({"name": tool, "arguments": {"text": text}}))
}
