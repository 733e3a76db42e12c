//! A stdio server's name, which rules match as its host, and under which its tools are pinned and audited.

use std::ffi::OsString;
use std::path::Path;

const MAX_BYTES: usize = 128;
/// Words that start a server without being one.
const LAUNCHERS: [&str; 17] = [
    "bash", "bun", "bunx", "deno", "dlx", "docker", "env", "exec", "java", "node", "npm", "npx", "pipx", "pnpm", "run",
    "uv", "uvx",
];
/// File and folder names that every other project has too.
const COMMON: [&str; 8] = ["__main__", "bin", "build", "cli", "dist", "index", "main", "src"];

pub fn checked(name: &str) -> Result<String, String> {
    if (1..=MAX_BYTES).contains(&name.len()) && name.chars().all(is_allowed) {
        return Ok(name.to_ascii_lowercase());
    }
    Err(format!("use up to {MAX_BYTES} letters, digits, '-', '_' and '.'"))
}

/// The program or package that the command runs.
pub fn of_command(command: &[OsString]) -> String {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    // Inline code and `NAME=value` may hold secrets, and so must not end up in a name.
    let is_plain = |word: &str| word.chars().all(|c| is_allowed(c) || "/@:".contains(c)) && !word.starts_with('-');
    let is_launcher = |name: &str| LAUNCHERS.contains(&name) || name == "sh" || name.starts_with("python");
    let mut names = words.iter().filter(|word| is_plain(word)).filter_map(|word| distinctive(word));
    let first = names.next().unwrap_or_else(|| "server".into());
    if is_launcher(&first) { names.find(|name| !is_launcher(name)).unwrap_or(first) } else { first }
}

fn distinctive(word: &str) -> Option<String> {
    Path::new(word).iter().rev().find_map(|part| {
        let unversioned = part.to_str()?.split(['@', ':']).find(|piece| !piece.is_empty())?;
        let scripts = [".js", ".mjs", ".cjs", ".ts", ".py", ".jar", ".sh"];
        let name = scripts.iter().find_map(|end| unversioned.strip_suffix(end)).unwrap_or(unversioned);
        checked(name.trim_matches('.')).ok().filter(|name| !COMMON.contains(&name.as_str()))
    })
}

fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.".contains(c)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_named_after_what_its_launcher_runs() {
        for (command, name) in [
            ("npx -y @modelcontextprotocol/server-filesystem@2025.8.21 /workspace", "server-filesystem"),
            ("node /opt/node_modules/@scope/server-git/dist/index.js", "server-git"),
            ("uvx mcp-server-time", "mcp-server-time"),
            ("/usr/bin/python3.13 -m Weather_Server", "weather_server"),
            ("env TOKEN=abc ./notes.py --port 1", "notes"),
            ("python3 -c print(1)", "python3"),
            ("cat /dev/stdin", "cat"),
        ] {
            assert_eq!(of_command(&command.split(' ').map(OsString::from).collect::<Vec<_>>()), name);
        }
    }
}
