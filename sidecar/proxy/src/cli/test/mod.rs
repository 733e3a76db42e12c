//! `outrider test`: runs files of cases against policies, with no cluster and no network.

mod cases;
mod judge;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use outrider_control::display::one_line;
use outrider_policy::YamlFile;
use outrider_runtime::offline;

use self::cases::{CaseFile, Expectation, Verdict};
use self::judge::{Outcome, judge};

#[derive(clap::Args)]
pub struct Args {
    /// A policy file, in place of those that the files of cases name.
    #[arg(long = "policy", value_name = "FILE")]
    policies: Vec<PathBuf>,
    /// Where Secret NAME is the folder NAME/, with a file for each key.
    #[arg(long, value_name = "DIR")]
    secrets_dir: Option<PathBuf>,
    #[command(flatten)]
    wasm: outrider_wasm::Settings,
    /// The files of cases.
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
}

/// The status is 1 if a case fails, and 2 if a file can't be used.
pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (runtime, mut tally, mut is_usable) =
        (tokio::runtime::Builder::new_current_thread().enable_all().build()?, Tally::default(), true);
    for file in &args.files {
        if let Err(problem) = runtime.block_on(run_file(args, file, &mut tally)) {
            eprintln!("{problem}");
            is_usable = false;
        }
    }
    println!("{} passed, {} failed", tally.passed, tally.failed);
    Ok(ExitCode::from(if is_usable { u8::from(tally.failed > 0) } else { 2 }))
}

async fn run_file(args: &Args, path: &Path, tally: &mut Tally) -> Result<(), String> {
    let name = path.display().to_string();
    let content = std::fs::read(path).map_err(|error| format!("{name}: {error}"))?;
    let file = YamlFile::read(&name, &content).map_err(|error| error.to_string())?;
    let problem = |field: &str, message: &str| file.problem(field, message).to_string();
    let CaseFile { policies, cases } = file.decode().map_err(|error| error.to_string())?;
    let named = policies.iter().map(|policy| path.parent().unwrap_or(Path::new("")).join(policy));
    let policies: Vec<_> = if args.policies.is_empty() { named.collect() } else { args.policies.clone() };
    if policies.is_empty() {
        return Err(problem("policies", "name the policies to test here, or with --policy"));
    }
    if cases.is_empty() {
        return Err(problem("cases", "has no case"));
    }
    let engine = offline::engine_with(&policies, args.secrets_dir.as_deref(), args.wasm.clone());
    let engine = engine.map_err(|error| error.to_string())?;
    offline::warnings(&engine).iter().for_each(|warning| eprintln!("warning: {warning}"));
    for (at, case) in cases.iter().enumerate() {
        let problem = |field: &str, message: &str| problem(&format!("cases[{at}].{field}"), message);
        if case.expect.verdict == Verdict::Allow && case.expect.rule.is_some() {
            return Err(problem("expect.rule", "leave it out for Allow, since several rules may allow one thing"));
        }
        let outcome = judge(&engine, case).await.map_err(|(field, message)| problem(field, &message))?;
        match difference(&case.expect, &outcome) {
            None => tally.passed += 1,
            Some(difference) => {
                tally.failed += 1;
                println!("{name}:{}: {}\n{difference}", file.line_of(&format!("cases[{at}].name")), plain(&case.name));
            }
        }
    }
    Ok(())
}

fn plain(text: &str) -> String {
    one_line(text, usize::MAX)
}

fn difference(expected: &Expectation, outcome: &Outcome) -> Option<String> {
    let by = |rule: Option<&String>| rule.map(|rule| format!(" by {}", plain(rule))).unwrap_or_default();
    let reason = outcome.reason.as_ref().map(|reason| format!(": {}", plain(reason))).unwrap_or_default();
    let is_met = expected.verdict == outcome.verdict && expected.rule.iter().all(|rule| outcome.rules.contains(rule));
    let (wanted, got) = (by(expected.rule.as_ref()), by(outcome.rules.first()));
    (!is_met)
        .then(|| format!("  expected {:?}{wanted}\n  got      {:?}{got}{reason}", expected.verdict, outcome.verdict))
}
