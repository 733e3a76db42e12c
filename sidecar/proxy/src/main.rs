//! Runs the command line, and prints a failure with its causes.

use std::process::ExitCode;

fn main() -> ExitCode {
    outrider::cli::run().unwrap_or_else(|error| {
        eprintln!("outrider: {error:#}");
        ExitCode::FAILURE
    })
}
