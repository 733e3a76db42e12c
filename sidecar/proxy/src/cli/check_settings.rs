//! `outrider check-settings`: the chart's hook, which starts all of a sidecar but its listeners from the variables.

use std::error::Error;
use std::process::ExitCode;

use clap::error::ContextKind;
use clap::{Args, Command, FromArgMatches};
use outrider_runtime::Role;

use crate::proxy::Proxy;
use crate::resources;
use crate::settings::Settings;

pub fn run() -> anyhow::Result<ExitCode> {
    let mut command = Settings::augment_args(Command::new("outrider"));
    let matches = command.try_get_matches_from_mut(["outrider"]).map_err(|error| by_variable(&command, &error))?;
    let mut settings = Settings::from_arg_matches(&matches)?;
    settings.runtime.audit.audit_quiet = true;
    let executor = resources::executor(&settings.limits)?;
    let outcome = executor.block_on(Proxy::start(settings, Role::Proxy)).map(drop);
    executor.shutdown_background();
    outcome?;
    Ok(ExitCode::SUCCESS)
}

/// clap's own message names a flag, and repeats the value, which may be a credential.
fn by_variable(command: &Command, error: &clap::Error) -> anyhow::Error {
    let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    let variable = command.get_arguments().find(|arg| arg.to_string() == flag).and_then(|arg| arg.get_env());
    let cause = error.source().map_or_else(|| error.kind().to_string(), ToString::to_string);
    anyhow::anyhow!("{}: {cause}", variable.map_or(flag.into(), |name| name.to_string_lossy()))
}
