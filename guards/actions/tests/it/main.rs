//! What calls are read as.

mod arguments;
mod bash;
mod scripts;
mod shell;

use outrider_actions::{Action, Call};
use serde_json::Value;

fn lines<'a>(actions: impl IntoIterator<Item = &'a Action>) -> Vec<String> {
    let described = actions.into_iter().flat_map(Action::describe);
    described.map(|(kind, target)| format!("{kind} {target}").trim_end().to_owned()).collect()
}

fn call(name: &str, arguments: Value) -> Vec<String> {
    lines(Call::read(name, &arguments).all_actions())
}

fn is_unreadable(lines: &[String]) -> bool {
    lines.iter().any(|line| line.starts_with("unreadable"))
}

/// Runs on a stack of half the size that the sidecar's threads have.
fn on_small_stack(work: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(1 << 20).spawn(work).unwrap().join().unwrap();
}
