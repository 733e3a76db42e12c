//! `outrider scan`: judges text with a policy's guards, with no proxy and no cluster.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use clap::ValueEnum;
use outrider_control::display::one_line;
use outrider_inspect::{Engine, TextFinding, TextScan, Verdict};
use outrider_runtime::offline;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(clap::Args)]
pub struct Args {
    /// A policy file. Without one, the default guards run.
    #[arg(long = "policy", value_name = "FILE")]
    policies: Vec<PathBuf>,
    /// Judge the text as this part of traffic. Without it, every guard runs.
    #[arg(long, ignore_case = true)]
    phase: Option<Phase>,
    /// Read one {"id","text"} object on each line, and write one verdict for each.
    #[arg(long)]
    jsonl: bool,
    /// Where Secret NAME is the folder NAME/, with a file for each key.
    #[arg(long, value_name = "DIR")]
    secrets_dir: Option<PathBuf>,
    #[command(flatten)]
    wasm: outrider_wasm::Settings,
    /// The text. Without it, or with -, standard input.
    file: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "verbatim")]
enum Phase {
    Request,
    Response,
    ToolList,
    ToolCall,
    ToolResult,
    Prompt,
    UserMessage,
}

impl From<Phase> for outrider_policy::Phase {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Request => Self::Request,
            Phase::Response => Self::Response,
            Phase::ToolList => Self::ToolList,
            Phase::ToolCall => Self::ToolCall,
            Phase::ToolResult => Self::ToolResult,
            Phase::Prompt => Self::Prompt,
            Phase::UserMessage => Self::UserMessage,
        }
    }
}

struct Scanner {
    engine: Arc<Engine>,
    phase: Option<outrider_policy::Phase>,
    runtime: tokio::runtime::Runtime,
}

impl Scanner {
    fn scan(&self, text: &[u8]) -> TextScan {
        self.runtime.block_on(self.engine.scan_text(self.phase, text))
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let engine = offline::engine_with(&args.policies, args.secrets_dir.as_deref(), args.wasm)?;
    offline::warnings(&engine).iter().for_each(|warning| eprintln!("warning: {warning}"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let scanner = Scanner { engine, phase: args.phase.map(Into::into), runtime };
    let (name, input): (_, Box<dyn Read>) = match args.file.filter(|file| file.as_os_str() != "-") {
        Some(file) => {
            let opened = File::open(&file).with_context(|| format!("can't read {}", file.display()))?;
            (file.display().to_string(), Box::new(opened))
        }
        None => ("<stdin>".to_owned(), Box::new(io::stdin())),
    };
    let mut output = BufWriter::new(io::stdout().lock());
    let scan = if args.jsonl { scan_lines } else { scan_whole };
    match scan(&scanner, &name, BufReader::new(input), &mut output).and_then(|code| output.flush().map(|()| code)) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(ExitCode::FAILURE),
        result => result.with_context(|| format!("can't scan {name}")),
    }
}

type Input = BufReader<Box<dyn Read>>;

/// Lists the findings by line and column, never with the text itself. The status is 1 for Block.
fn scan_whole(scanner: &Scanner, name: &str, mut input: Input, output: &mut dyn Write) -> io::Result<ExitCode> {
    let mut text = Vec::new();
    input.read_to_end(&mut text)?;
    let scan = scanner.scan(&text);
    let line_starts: Vec<usize> = [0].into_iter().chain(memchr::memchr_iter(b'\n', &text).map(|at| at + 1)).collect();
    for TextFinding { guard, rule, start, end, verdict, fingerprint, reason, .. } in &scan.findings {
        let line = line_starts.partition_point(|line_start| line_start <= start);
        let column = start - line_starts[line - 1] + 1;
        write!(output, "{name}:{line}:{column}: {} by {guard}: {rule}, {} bytes", verdict.as_str(), end - start)?;
        if let Some(fingerprint) = fingerprint {
            write!(output, ", fingerprint {fingerprint}")?;
        }
        writeln!(output, "{}{}", if reason.is_empty() { "" } else { ": " }, one_line(reason, usize::MAX))?;
    }
    writeln!(output, "{}", scan.verdict.as_str())?;
    Ok(if scan.verdict == Verdict::Block { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(deserialize_with = "lenient_text")]
    text: Vec<u8>,
}

#[derive(Serialize)]
struct Judged<'a> {
    id: Option<&'a RawValue>,
    verdict: &'static str,
    findings: Vec<TextFinding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

/// Read as bytes, a JSON string may hold the lone surrogates that JavaScript writes.
fn lenient_text<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    struct Text;
    impl serde::de::Visitor<'_> for Text {
        type Value = Vec<u8>;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
            Ok(bytes.to_vec())
        }
    }
    deserializer.deserialize_bytes(Text)
}

/// A line that can't be read was not scanned: it is answered with Block and the cause, and the status is 2.
fn scan_lines(scanner: &Scanner, name: &str, mut input: Input, output: &mut dyn Write) -> io::Result<ExitCode> {
    let (mut buffer, mut number, mut code) = (Vec::new(), 0, ExitCode::SUCCESS);
    loop {
        // A program that waits for each answer must get it before we wait for its next line.
        if !input.buffer().contains(&b'\n') {
            output.flush()?;
        }
        buffer.clear();
        if input.read_until(b'\n', &mut buffer)? == 0 {
            return Ok(code);
        }
        number += 1;
        let line = buffer.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&buffer).trim_ascii();
        let judged = match serde_json::from_slice::<Line>(line) {
            _ if line.is_empty() => continue,
            Ok(Line { id, text }) => {
                let TextScan { verdict, findings, .. } = scanner.scan(&text);
                Judged { id, verdict: verdict.as_str(), findings, error: None }
            }
            Err(cause) => {
                let what = if cause.is_data() { "needs a string named \"text\"" } else { "is not one JSON object" };
                let error = format!("{name}:{number}:{}: the line {what}", cause.column());
                eprintln!("{error}");
                code = ExitCode::from(2);
                Judged { id: None, verdict: Verdict::Block.as_str(), findings: Vec::new(), error: Some(error) }
            }
        };
        serde_json::to_writer(&mut *output, &judged)?;
        output.write_all(b"\n")?;
    }
}
