//! Reads one program's arguments by its entry in the table, and follows it into what it runs in turn.

use super::programs::{self, Kind, Program, Usage};
use super::{Reader, file_of, is_system_shell, paths_in_code, sed};
use crate::arguments::{is_file_url, is_url};
use crate::{Action, Cause, Command, File, Operations, Role, Word, glob, patch};

const MAX_PATCHED_FILES: usize = 4096;

/// What a command reads from its standard input.
pub(super) enum Input {
    Given(Word),
    /// What the command before it in a pipeline seems to print.
    Guessed(String),
    Unknown,
}

impl Input {
    pub fn printed_by(words: &[Word], input: Self) -> Self {
        match (words, input) {
            ([program], Self::Given(text)) if program.text == "cat" => Self::Guessed(text.text),
            ([program, rest @ ..], _) if matches!(program.text.as_str(), "echo" | "printf") => {
                Self::Guessed(joined(rest).text)
            }
            _ => Self::Unknown,
        }
    }
}

fn joined(words: &[Word]) -> Word {
    let text = words.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ");
    Word { text, pattern: None, is_computed: words.iter().any(|word| word.pattern.is_some()) }
}

/// A program's arguments, each with what it is.
#[derive(Default)]
struct Arguments {
    values: Vec<(Kind, Word)>,
    /// The commands of `find -exec`.
    executed: Vec<Vec<Word>>,
    /// Where the command that it wraps starts.
    wrapped: Option<usize>,
    is_module: bool,
    input: Option<Kind>,
    does: Operations,
}

impl Arguments {
    /// Reads `words` from `at` on, as getopt does.
    fn read(&mut self, name: &str, program: &'static Program, words: &[Word], mut at: usize) {
        let (mut usages, mut operands, mut takes_options) = (vec![&program.takes], Vec::new(), true);
        let kind_at = |usages: &[&Usage], index: usize| {
            let first = usages.iter().rev().find_map(|usage| usage.first.as_ref());
            let rest = || usages.iter().rev().find_map(|usage| usage.rest);
            first.and_then(|first| first.get(index).copied()).or_else(rest).unwrap_or_default()
        };
        if let Some(letters) = words.get(at).filter(|word| program.dash_optional && !word.text.starts_with('-')) {
            let cluster = [Word::literal(format!("-{}", letters.text)), words.get(at + 1).cloned().unwrap_or_default()];
            at += 1 + self.option(program, &cluster, &mut usages);
        }
        while let Some(word) = words.get(at) {
            let text = word.text.as_str();
            let is_option =
                text.len() > 1 && (text.starts_with('-') || (program.options_first && text.starts_with('+')));
            match kind_at(&usages, operands.len()) {
                _ if takes_options && text == "--" => takes_options = false,
                _ if takes_options && is_option && program.option(text) == Some(Kind::Module) => {
                    (self.wrapped, self.is_module) = (Some(at + 1), true);
                    return;
                }
                _ if takes_options && is_option => {
                    let before = self.values.len();
                    let end = at + self.option(program, &words[at..], &mut usages);
                    let is_glob = self.values.get(before).is_some_and(|(kind, _)| *kind == Kind::Glob);
                    if is_glob && is_left_out(&words[..at], &words[words.len().min(end + 1)..]) {
                        self.values.pop();
                    }
                    at = end;
                }
                Kind::Command | Kind::Shell if text == "-" => {}
                Kind::Command => {
                    self.wrapped = Some(at);
                    break;
                }
                Kind::Line => {
                    self.values.push((Kind::Shell, joined(&words[at..])));
                    break;
                }
                Kind::Subcommand => {
                    let name = format!("{} {text}", programs::unversioned(name));
                    self.does |= program.takes.does();
                    return self.read(&name, programs::find(&name).unwrap_or(programs::unknown()), words, at + 1);
                }
                _ => {
                    if !is_option {
                        note_variants(program, text, &mut usages);
                    }
                    operands.push(word);
                    takes_options &= !program.options_first;
                }
            }
            at += 1;
        }
        let last = usages.iter().rev().find_map(|usage| usage.last).filter(|_| operands.len() > 1);
        for (index, &word) in operands.iter().enumerate() {
            let kind = last.filter(|_| index + 1 == operands.len()).unwrap_or_else(|| kind_at(&usages, index));
            // `-` is the standard input, but most programs that change their operands take it for a file.
            if word.text != "-" || matches!(kind, Kind::Write | Kind::Delete | Kind::Moved | Kind::Destination) {
                self.values.push((kind, word.clone()));
            }
        }
        // An operand that is the program's script, or its patch, stands in place of its input.
        let is_fed = self.values.iter().any(|(kind, _)| matches!(kind, Kind::Shell | Kind::Code | Kind::Patch))
            || (program.options_first && operands.first().is_some_and(|it| !matches!(&*it.text, "-" | "/dev/stdin")));
        let input = usages.iter().rev().find_map(|usage| usage.input);
        let is_forced = usages[1..].iter().any(|usage| usage.input.is_some());
        self.input = input.filter(|_| is_forced || !is_fed);
        let own = usize::from(usages.iter().any(|usage| usage.only_reads));
        self.does = usages[own..].iter().fold(self.does, |all, usage| all | usage.does());
    }

    /// Gives how many more words it took.
    fn option(&mut self, program: &'static Program, words: &[Word], usages: &mut Vec<&'static Usage>) -> usize {
        let (word, text) = (&words[0], words[0].text.as_str());
        let mut note = |name: &str| {
            note_variants(program, name, usages);
            program.option(name)
        };
        let (kind, attached) = if text.starts_with("--") || program.whole_words {
            let (name, value) = text.split_once('=').map_or((text, None), |(name, _)| (name, Some(name.len() + 1)));
            // Go's programs take either number of dashes.
            let name =
                name.strip_prefix('-').filter(|name| program.whole_words && name.starts_with('-')).unwrap_or(name);
            let completed = program.completed(name).filter(|full| *full != name && name.starts_with("--"));
            let kind = note(name).or_else(|| {
                // It may be another option altogether, and its "value" then an operand.
                let kind = note(completed?)?;
                self.values.extend(words.get(1).filter(|_| value.is_none()).map(|next| (Kind::Any, next.clone())));
                Some(kind)
            });
            (kind.or(value.map(|_| Kind::Any)), value)
        } else {
            let mut letters = text.char_indices().skip(1);
            let valued = letters.find_map(|(at, letter)| Some((note(&format!("-{letter}"))?, at + letter.len_utf8())));
            // An option that we don't know may have a path attached.
            let unknown = || Some((Kind::Any, text.ceil_char_boundary(2))).filter(|_| text.contains(['/', '.']));
            let valued = valued.or_else(unknown);
            (valued.map(|(kind, _)| kind), valued.map(|(_, end)| end).filter(|end| *end < text.len()))
        };
        match (kind, attached) {
            (None | Some(Kind::Optional), _) => 0,
            (Some(Kind::Exec), _) => {
                let is_end = |at: usize| words[at].text == ";" || (words[at].text == "+" && words[at - 1].text == "{}");
                let end = (1..words.len()).find(|&at| is_end(at)).unwrap_or(words.len());
                self.executed.push(words[1..end].to_vec());
                end
            }
            (Some(Kind::Pair), _) => 2,
            (Some(kind), Some(skip)) => {
                self.values.push((kind, word.after(skip)));
                0
            }
            (Some(kind), None) => {
                self.values.push((kind, words.get(1).cloned().unwrap_or_default()));
                1
            }
        }
    }
}

/// Whether `find` is told to leave out what the test between these words matches, or what its group does.
fn is_left_out(before: &[Word], after: &[Word]) -> bool {
    const MAX_GROUP: usize = 64;
    let is_one_of = |word: Option<&Word>, texts: &[&str]| word.is_some_and(|word| texts.contains(&word.text.as_str()));
    let is_bracket = |word: &Word| is_one_of(Some(word), &["(", ")"]);
    let is_negated = |before: &[Word]| is_one_of(before.last(), &["!", "-not"]);
    // An action straight after `-prune` still gets what matched.
    let is_pruned =
        |after: &[Word]| is_one_of(after.first(), &["-prune"]) && is_one_of(after.get(1), &["-o", "-or", ")"]);
    let open = before.iter().rev().take(MAX_GROUP).position(is_bracket).map(|back| before.len() - 1 - back);
    let group = open.zip(after.iter().take(MAX_GROUP).position(is_bracket));
    let group = group.filter(|(open, close)| before[*open].text == "(" && after[*close].text == ")");
    is_negated(before) != group.is_some_and(|(open, _)| is_negated(&before[..open]))
        || is_pruned(after)
        || group.is_some_and(|(_, close)| is_pruned(&after[close + 1..]))
}

fn note_variants(program: &'static Program, word: &str, usages: &mut Vec<&'static Usage>) {
    for usage in program.variants(word) {
        if !usages.iter().any(|known| std::ptr::eq(*known, usage)) {
            usages.push(usage);
        }
    }
}

/// Whether a shell is started only to run its `-c`, and with nothing that would change what that does.
fn only_opens(words: &[Word]) -> bool {
    let is_harmless = |word: &Word| {
        ["--", "--login", "--norc", "--noprofile", "pipefail", "errexit", "nounset"].contains(&word.text.as_str())
            || word.text.strip_prefix('-').is_some_and(|letters| letters.chars().all(|it| "celuxo".contains(it)))
    };
    matches!(words, [shell, options @ .., _] if is_system_shell(&shell.text)
        && options.iter().any(|option| !option.text.starts_with("--") && option.text.contains('c'))
        && options.iter().all(is_harmless))
}

impl Reader<'_> {
    /// `words[start..program]` set variables. What is before them is a wrapper's.
    pub(super) fn run(&mut self, words: &[Word], start: usize, program: usize, input: &Input) {
        if start == words.len() || (start > 0 && !words.iter().all(|word| self.reserve(word.text.len()))) {
            return;
        }
        let mut command = Command { words: words.to_vec(), start, program, ..Command::default() };
        let mut arguments = Arguments::default();
        arguments.values.extend(words[start..program].iter().map(|word| (Kind::Variable, word.clone())));
        let entry = command.base_name().and_then(programs::find).unwrap_or(programs::unknown());
        let mut is_computed = words[start..].iter().any(|word| word.is_computed);
        if let (Some(name), Some(word)) = (command.base_name(), words.get(program)) {
            if word.pattern.is_some() || word.text.starts_with(['-', '{', '=']) {
                self.unreadable(Cause::ComputedName);
                is_computed = true;
            }
            arguments.read(name, entry, words, program + 1);
        }
        command.operations = arguments.does;
        let was_guessing = self.is_guessing;
        // What a substitution prints becomes the arguments of another command.
        for (kind, _) in arguments.values.iter_mut().filter(|(kind, _)| *kind == Kind::Printed && was_guessing) {
            *kind = Kind::Any;
        }
        self.is_guessing |= is_computed;
        command.is_implied = self.is_guessing || (start == program && only_opens(&words[program..]));

        let (place, directories) = (self.out.len(), self.directories.clone());
        self.out.push(Action::Other(Operations::NONE));
        let was_posix = self.is_posix;
        self.is_posix = match command.base_name() {
            Some("sh" | "dash" | "ash") => true,
            Some("bash" | "zsh" | "ksh") => false,
            _ => was_posix,
        };
        let entered = self.apply(&arguments, input, &mut command);
        // A command is given the folder that it runs in, as much as any argument.
        for directory in self.directories.iter().filter(|directory| !directory.is_empty()) {
            command.files.push(File { is_guess: self.is_guessing, ..File::new(directory, Operations::NONE) });
        }
        command.operations = command.files.iter().fold(command.operations, |all, file| all | file.operations);
        self.out[place] = Action::Run(command);
        let moved = self.wrap(entry, &arguments, words, input);

        (self.directories, self.is_guessing, self.is_posix) = (directories, was_guessing, was_posix);
        self.may_be_in(moved);
        self.on_success = entered.map(|path| self.moved_by(&path));
        self.may_be_in(self.on_success.clone().unwrap_or_default());
    }

    /// Reads the commands that a program runs. Gives the folders that they may leave the shell in.
    fn wrap(&mut self, entry: &Program, arguments: &Arguments, words: &[Word], input: &Input) -> Vec<String> {
        let before = self.directories.clone();
        for (_, line) in arguments.values.iter().filter(|(kind, _)| *kind == Kind::Shell) {
            if line.pattern.is_some() || line.is_computed {
                self.unreadable(Cause::ComputedName);
            }
            self.line(&line.text);
        }
        if arguments.input == Some(Kind::Shell) {
            match input {
                Input::Given(script) if !script.is_computed => self.line(&script.text),
                Input::Given(Word { text, .. }) | Input::Guessed(text) => self.typed(text),
                Input::Unknown => self.unreadable(Cause::Input),
            }
        }
        for words in &arguments.executed {
            // It runs on the files that are found.
            self.unreadable(Cause::Input);
            self.guessing(|reader| reader.nested(|reader| reader.run(words, 0, 0, &Input::Unknown)));
        }
        if let Some(start) = arguments.wrapped {
            let program = start + words[start..].iter().take_while(|word| word.text.contains('=')).count();
            if entry.adds_input {
                self.unreadable(Cause::Input);
                let (Input::Given(Word { text, .. }) | Input::Guessed(text)) = input else {
                    self.guessing(|reader| reader.nested(|reader| reader.run(words, start, program, input)));
                    return Vec::new();
                };
                let added = text.split_whitespace().take(MAX_PATCHED_FILES).map(Word::literal);
                let words: Vec<_> = words.iter().cloned().chain(added).collect();
                self.guessing(|reader| reader.nested(|reader| reader.run(&words, start, program, &Input::Unknown)));
            } else {
                let place = self.out.len();
                self.nested(|reader| reader.run(words, start, program, input));
                if let Some(Action::Run(command)) = self.out.get_mut(place) {
                    command.is_module = arguments.is_module;
                }
            }
        }
        let is_builtin = entry.names.iter().any(|name| matches!(name.as_str(), "eval" | "command" | "builtin"));
        self.directories.iter().filter(|directory| is_builtin && !before.contains(directory)).cloned().collect()
    }

    /// Notes the files and URLs among the arguments. Gives the folder that the shell changes to.
    fn apply(&mut self, arguments: &Arguments, input: &Input, command: &mut Command) -> Option<String> {
        for (_, folder) in arguments.values.iter().filter(|(kind, _)| *kind == Kind::Directory) {
            if folder.pattern.is_some() {
                self.unreadable(Cause::ComputedName);
            }
            self.directories = self.moved_by(&folder.text);
        }
        let mut entered = (arguments.input == Some(Kind::Enter)).then(|| "~".to_owned());
        for (kind, word) in &arguments.values {
            if *kind == Kind::Enter {
                if word.pattern.is_some() {
                    self.unreadable(Cause::ComputedName);
                }
                entered = Some(word.pattern.as_ref().unwrap_or(&word.text).clone());
            } else {
                self.value(*kind, word, command);
            }
        }
        if let Some(folder) = &entered {
            // `cd -` goes back to a folder of some earlier call, and `popd` too.
            if command.arguments().iter().any(|word| word.text == "-" || word.text.starts_with('+')) {
                self.unreadable(Cause::ComputedName);
            }
            self.locate(File::new(folder, Operations::NONE), &mut command.files);
        }
        match (arguments.input, input) {
            (Some(kind @ (Kind::Patch | Kind::Code)), Input::Given(text)) => self.value(kind, text, command),
            (Some(kind @ (Kind::Patch | Kind::Code)), Input::Guessed(text)) => {
                self.unreadable(Cause::Input);
                self.guessing(|reader| reader.value(kind, &Word::literal(text), command));
            }
            (Some(Kind::Patch | Kind::Unknown), _) => self.unreadable(Cause::Input),
            _ => {}
        }
        self.copies_into_folder(arguments, command);
        entered
    }

    /// `cp a/.env b` writes `b/.env` if `b` is a folder.
    fn copies_into_folder(&mut self, arguments: &Arguments, command: &mut Command) {
        let Some((_, folder)) = arguments.values.iter().find(|(kind, _)| *kind == Kind::Destination) else { return };
        for (_, source) in arguments.values.iter().filter(|(kind, _)| matches!(kind, Kind::Source | Kind::Moved)) {
            let Some(mut file) = file_of(source, Operations::WRITE) else { continue };
            let name = file.path.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
            (file.path, file.role, file.is_guess) = (format!("{}/{name}", folder.text), Role::Destination, true);
            self.locate(file, &mut command.files);
        }
    }

    fn value(&mut self, kind: Kind, word: &Word, command: &mut Command) {
        let (text, both) = (word.text.as_str(), Operations::READ | Operations::WRITE);
        let named = |operations, role| file_of(word, operations).map(|file| File { role, ..file });
        let guess = |word: &Word| file_of(word, Operations::NONE).map(|file| File { is_guess: true, ..file });
        let after = |sign: char| text.find(sign).map(|at| word.after(at + 1));
        let file = match kind {
            Kind::Any | Kind::Url | Kind::Source | Kind::Destination if is_url(text) => return fetch(text, command),
            Kind::Url if is_file_url(text) => named(Operations::READ, Role::Other),
            Kind::Url => return fetch(text, command),
            // A plain word is a subcommand or a name far more often than a path.
            Kind::Any if text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-') => None,
            Kind::Any => {
                // As in `-v ./a:/b`, `--set key=a` and `@a`.
                let parts = text
                    .split([':', '=', '@', ','])
                    .filter(|part| part.len() < text.len() && part.contains(['.', '_']));
                let parts = parts.take(8).filter_map(|part| guess(&Word::literal(part)));
                parts.for_each(|file| self.locate(file, &mut command.files));
                named(Operations::NONE, Role::Other)
            }
            Kind::Read => named(Operations::READ, Role::Other),
            Kind::Write => named(Operations::WRITE, Role::Other),
            Kind::Delete => named(Operations::DELETE, Role::Other),
            Kind::Edit => named(both, Role::Other),
            Kind::Source => named(Operations::READ, Role::Source),
            Kind::Moved => named(both, Role::Source),
            Kind::Destination => named(Operations::WRITE, Role::Destination),
            Kind::Output => {
                let file = named(Operations::WRITE, Role::Other).filter(|_| text != "-");
                return file.into_iter().for_each(|file| self.touch(file));
            }
            Kind::Glob => {
                for glob in glob::alternatives(text).iter().filter(|glob| !glob.starts_with('!')) {
                    let file =
                        File { is_glob: true, is_guess: true, ..File::new(glob::of_search(glob), Operations::READ) };
                    self.locate(file, &mut command.files);
                }
                None
            }
            Kind::Revision if [":!", ":^", ":(exclude"].iter().any(|mark| text.starts_with(mark)) => None,
            Kind::Revision => {
                // As in `HEAD:a`, `:0:a` and `:(top)a`.
                let path = text.rfind([':', ')']).and_then(|at| guess(&word.after(at + 1)));
                let path = path.map(|file| File { is_glob: file.path.contains(['*', '?', '[']), ..file });
                path.into_iter().for_each(|file| self.locate(file, &mut command.files));
                named(Operations::NONE, Role::Other)
                    .map(|file| File { is_glob: text.contains(['*', '?', '[']), ..file })
            }
            Kind::Upload => {
                command.operations |= Operations::SEND;
                let sign = text.find(['@', '<']).filter(|&at| at == 0 || !text[..at].contains(['{', ' ', '"']));
                let path = sign.map(|at| word.after(at + 1)).filter(|path| path.text != "-");
                let file = path.and_then(|path| file_of(&path, Operations::READ));
                file.map(|file| File { path: file.path.split(';').next().unwrap_or_default().into(), ..file })
            }
            Kind::Operand => match (text.split_once('='), after('=')) {
                (Some(("if", _)), Some(path)) => file_of(&path, Operations::READ),
                (Some(("of", _)), Some(path)) => file_of(&path, Operations::WRITE),
                _ => None,
            },
            Kind::Variable => {
                // An index is arithmetic, which can run commands.
                if text.split('=').next().is_some_and(|name| name.contains('[')) || text.contains("=(") {
                    self.unreadable(Cause::Code);
                }
                let (name, value) = text.split_once('=').unwrap_or_default();
                if ["COMMAND", "EDITOR", "PAGER"].iter().any(|end| name.ends_with(end)) {
                    self.guessing(|reader| reader.line(value));
                }
                after('=').filter(|value| value.text.contains(['/', '.', '_'])).and_then(|value| guess(&value))
            }
            Kind::Sed if sed::only_edits(text) && word.pattern.is_none() => None,
            Kind::Sed | Kind::Code | Kind::Unknown => {
                if kind != Kind::Code {
                    self.unreadable(if kind == Kind::Sed { Cause::Code } else { Cause::Input });
                }
                return paths_in_code(text).for_each(|file| self.locate(file, &mut command.files));
            }
            Kind::Patch => {
                let files = patch::files(text, MAX_PATCHED_FILES);
                if files.is_empty() || files.len() > MAX_PATCHED_FILES || word.is_computed {
                    self.unreadable(Cause::Input);
                }
                return files.into_iter().for_each(|file| self.touch(file));
            }
            // The shell lists the files that a glob matches, whatever the program makes of their names.
            Kind::Text | Kind::Printed if word.pattern.is_some() && !word.is_computed && text.contains('/') => {
                named(Operations::NONE, Role::Other)
            }
            Kind::Name | Kind::Method => {
                command.operations |= match (kind, text.to_ascii_uppercase().as_str()) {
                    (Kind::Name, _) => Operations::WRITE,
                    (_, "GET" | "HEAD" | "OPTIONS") => Operations::NONE,
                    (_, "DELETE") => Operations::DELETE,
                    _ => Operations::SEND,
                };
                None
            }
            Kind::Setting => {
                let runs = ["alias.", "command", "pager", "editor", "hook", "helper", "fsmonitor", "external"];
                let name = text.split('=').next().unwrap_or_default().to_ascii_lowercase();
                let is_code = runs.iter().any(|part| name.contains(part));
                return self.value(if is_code { Kind::Unknown } else { Kind::Code }, word, command);
            }
            Kind::Text
            | Kind::Optional
            | Kind::Printed
            | Kind::Pair
            | Kind::Module
            | Kind::Directory
            | Kind::Enter
            | Kind::Shell
            | Kind::Line
            | Kind::Command
            | Kind::Exec
            | Kind::Subcommand => None,
        };
        file.into_iter().for_each(|file| self.locate(file, &mut command.files));
    }
}

fn fetch(url: &str, command: &mut Command) {
    command.operations |= Operations::FETCH;
    command.urls.push(url.to_owned());
}
