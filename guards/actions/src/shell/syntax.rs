//! Walks a parsed command line: its lists, compounds, words and redirections.

use brush_parser::ast::{
    self, AndOr, BinaryPredicate as Binary, CommandPrefixOrSuffixItem as Item, CompoundCommand as Compound,
    CompoundList, ExtendedTestExpr as Test, IoFileRedirectKind as Kind, IoFileRedirectTarget as Target, IoRedirect,
    SeparatorOperator, UnaryPredicate as Unary,
};

use super::invocation::Input;
use super::parse::{Parsed, ends_alike};
use super::word::{self, Notes};
use super::{Reader, file_of};
use crate::{Action, Cause, File, Operations, Word};

impl Reader<'_> {
    pub(super) fn program(&mut self, parsed: &Parsed) {
        parsed.program.complete_commands.iter().for_each(|list| self.list(parsed, list));
    }

    fn list(&mut self, parsed: &Parsed, list: &CompoundList) {
        for ast::CompoundListItem(chain, separator) in &list.0 {
            match separator {
                SeparatorOperator::Async => self.apart(|reader| reader.chain(parsed, chain)),
                SeparatorOperator::Sequence => self.chain(parsed, chain),
            }
        }
        self.on_success = None;
    }

    /// Only what follows `cd x &&` is sure to run in `x`. The rest may run wherever the chain could have stopped.
    fn chain(&mut self, parsed: &Parsed, chain: &ast::AndOrList) {
        let (mut stops, mut is_sure) = (Vec::new(), true);
        self.pipeline(parsed, &chain.first);
        for next in &chain.additional {
            let (AndOr::And(pipeline) | AndOr::Or(pipeline)) = next;
            is_sure &= matches!(next, AndOr::And(_));
            match self.on_success.take() {
                Some(moved) if is_sure => stops.append(&mut std::mem::replace(&mut self.directories, moved)),
                _ if is_sure => {}
                _ => self.may_be_in(std::mem::take(&mut stops)),
            }
            self.pipeline(parsed, pipeline);
        }
        self.may_be_in(stops);
    }

    fn pipeline(&mut self, parsed: &Parsed, pipeline: &ast::Pipeline) {
        self.on_success = None;
        let mut input = Input::Unknown;
        for command in &pipeline.seq {
            input = self.command(parsed, command, input);
        }
        if pipeline.bang || pipeline.seq.len() > 1 {
            self.on_success = None;
        }
    }

    /// Gives what the next command of a pipeline reads.
    fn command(&mut self, parsed: &Parsed, command: &ast::Command, piped: Input) -> Input {
        let redirects = match command {
            ast::Command::Simple(simple) => return self.simple(parsed, simple, piped),
            ast::Command::Compound(_, redirects) | ast::Command::ExtendedTest(_, redirects) => redirects,
            ast::Command::Function(function) => &function.body.1,
        };
        let mut read = Vec::new();
        for redirect in redirects.iter().flat_map(|list| &list.0) {
            self.redirect(parsed, redirect, &mut read, &mut Input::Unknown);
        }
        self.out.extend(read.into_iter().map(Action::File));
        match command {
            ast::Command::Simple(_) => {}
            ast::Command::Compound(compound, _) => self.compound(parsed, compound),
            ast::Command::Function(function) => {
                self.unreadable(Cause::Code);
                self.guessing(|reader| reader.compound(parsed, &function.body.0));
            }
            ast::Command::ExtendedTest(test, _) => {
                if self.is_posix {
                    self.unreadable(Cause::Syntax);
                }
                let mut words = vec![Word::literal("[[")];
                self.test(parsed, &test.expr, &mut words);
                self.run(&words, 0, 0, &Input::Unknown);
            }
        }
        Input::Unknown
    }

    fn compound(&mut self, parsed: &Parsed, compound: &Compound) {
        match compound {
            Compound::BraceGroup(group) => self.list(parsed, &group.list),
            Compound::Subshell(subshell) => self.apart(|reader| reader.list(parsed, &subshell.list)),
            Compound::IfClause(clause) => {
                let elses = clause.elses.iter().flatten().flat_map(|other| other.condition.iter().chain([&other.body]));
                [&clause.condition, &clause.then].into_iter().chain(elses).for_each(|list| self.list(parsed, list));
            }
            Compound::WhileClause(clause) | Compound::UntilClause(clause) => {
                self.repeated(parsed, &[&clause.0, &clause.1.list]);
            }
            Compound::ForClause(clause) => {
                let mut values = Vec::new();
                clause.values.iter().flatten().for_each(|value| self.expand(parsed.raw(value), &mut values));
                // The variable could be PATH, so it is set as by any other command.
                let sets = |value: &Word| Word {
                    text: format!("{}={}", clause.variable_name, value.text),
                    pattern: value.pattern.as_ref().map(|pattern| format!("{}={pattern}", clause.variable_name)),
                    is_computed: value.is_computed,
                };
                let words: Vec<_> = values.iter().map(sets).collect();
                self.run(&words, 0, words.len(), &Input::Unknown);
                if clause.values.is_none() {
                    self.unreadable(Cause::Substitution);
                }
                self.repeated(parsed, &[&clause.body.list]);
            }
            Compound::CaseClause(clause) => {
                let patterns = clause.cases.iter().flat_map(|case| &case.patterns);
                patterns.chain([&clause.value]).for_each(|word| drop(self.single(parsed.raw(word))));
                clause.cases.iter().flat_map(|case| &case.cmd).for_each(|list| self.list(parsed, list));
            }
            Compound::Coprocess(coprocess) => {
                self.unreadable(Cause::Code);
                self.guessing(|reader| drop(reader.command(parsed, &coprocess.body, Input::Unknown)));
            }
            Compound::Arithmetic(_) | Compound::ArithmeticForClause(_) => self.unreadable(Cause::Code),
        }
    }

    /// A loop that changes its folder can end up in any.
    fn repeated(&mut self, parsed: &Parsed, lists: &[&CompoundList]) {
        let before = self.directories.len();
        lists.iter().for_each(|list| self.list(parsed, list));
        if self.directories.len() != before {
            self.unreadable(Cause::ComputedName);
        }
    }

    fn test(&mut self, parsed: &Parsed, test: &Test, words: &mut Vec<Word>) {
        match test {
            Test::And(left, right) | Test::Or(left, right) => {
                self.test(parsed, left, words);
                self.test(parsed, right, words);
            }
            Test::Not(inner) | Test::Parenthesized(inner) => self.test(parsed, inner, words),
            Test::UnaryTest(predicate, operand) => {
                if matches!(predicate, Unary::ShellVariableIsSetAndAssigned | Unary::ShellVariableIsSetAndNameRef) {
                    self.unreadable(Cause::Code);
                }
                words.extend([Word::literal(predicate.to_string()), self.single(parsed.raw(operand))]);
            }
            Test::BinaryTest(predicate, left, right) => {
                let (name, left, right) = (predicate.to_string(), parsed.raw(left), parsed.raw(right));
                // Arithmetic takes a word for a variable, and runs what is in its index.
                let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
                let is_regex = matches!(predicate, Binary::StringMatchesRegex | Binary::StringContainsSubstring);
                if is_regex || (name.starts_with('-') && !(is_number(left) && is_number(right))) {
                    self.unreadable(Cause::Code);
                }
                words.extend([self.single(left), Word::literal(name), self.single(right)]);
            }
        }
    }

    fn simple(&mut self, parsed: &Parsed, simple: &ast::SimpleCommand, mut input: Input) -> Input {
        let (mut words, mut read, mut redirects_both) = (Vec::new(), Vec::new(), false);
        let (prefix, suffix) = (simple.prefix.iter().flat_map(|it| &it.0), simple.suffix.iter().flat_map(|it| &it.0));
        let name = simple.word_or_name.clone().map(Item::Word);
        let mut program = None;
        for item in prefix.chain(&name).chain(suffix) {
            match item {
                Item::AssignmentWord(_, word) if program.is_none() => words.push(self.single(parsed.raw(word))),
                Item::Word(word) | Item::AssignmentWord(_, word) => {
                    // In a POSIX shell `&>` ends a command, and these words are the next.
                    if redirects_both {
                        self.unreadable(Cause::Syntax);
                    }
                    program.get_or_insert(words.len());
                    self.expand(parsed.raw(word), &mut words);
                }
                Item::IoRedirect(redirect) => {
                    redirects_both |= matches!(redirect, IoRedirect::OutputAndError(..));
                    self.redirect(parsed, redirect, &mut read, &mut input);
                }
                Item::ProcessSubstitution(_, subshell) => {
                    self.substituted(parsed, subshell);
                    words.push(Word { is_computed: true, ..Word::literal("/dev/stdin") });
                }
            }
        }
        let (program, first) = (program.unwrap_or(words.len()), self.out.len());
        self.run(&words, 0, program, &input);
        let mut commands = self.out[first..].iter_mut();
        match commands.find_map(|action| if let Action::Run(command) = action { Some(command) } else { None }) {
            Some(command) if !command.is_implied => {
                command.operations |= if read.is_empty() { Operations::NONE } else { Operations::READ };
                command.files.append(&mut read);
            }
            _ => self.out.extend(read.into_iter().map(Action::File)),
        }
        Input::printed_by(&words[program..], input)
    }

    fn substituted(&mut self, parsed: &Parsed, subshell: &ast::SubshellCommand) {
        self.unreadable(Cause::Substitution);
        self.guessing(|reader| reader.list(parsed, &subshell.list));
    }

    fn redirect(&mut self, parsed: &Parsed, redirect: &IoRedirect, read: &mut Vec<File>, input: &mut Input) {
        let is_input = |descriptor: &Option<i32>| descriptor.is_none_or(|descriptor| descriptor == 0);
        let (target, operations) = match redirect {
            IoRedirect::HereDocument(descriptor, here) => {
                let (text, mut notes) = (parsed.raw(&here.doc), Notes::default());
                if !ends_alike(parsed.raw(&here.here_end), text, here.requires_expansion) {
                    self.unreadable(Cause::Syntax);
                    self.guessing(|reader| reader.roughly(text));
                }
                let text = if here.requires_expansion { word::document(text, &mut notes) } else { Word::literal(text) };
                self.take(notes);
                *input = if is_input(descriptor) { Input::Given(text) } else { Input::Guessed(text.text) };
                return;
            }
            IoRedirect::HereString(descriptor, text) => {
                let text = self.single(parsed.raw(text));
                *input = if is_input(descriptor) { Input::Given(text) } else { Input::Guessed(text.text) };
                return;
            }
            IoRedirect::OutputAndError(target, _) => (target, Operations::WRITE),
            IoRedirect::File(descriptor, kind, target) => {
                let reads = matches!(kind, Kind::Read | Kind::ReadAndWrite | Kind::DuplicateInput);
                if (reads && descriptor.is_none()) || *descriptor == Some(0) {
                    *input = Input::Unknown;
                }
                match (kind, target) {
                    (_, Target::ProcessSubstitution(_, subshell)) => return self.substituted(parsed, subshell),
                    (_, Target::Fd(_)) => return,
                    (_, Target::Duplicate(word)) if is_descriptor(parsed.raw(word)) => return,
                    (Kind::DuplicateOutput, Target::Duplicate(word)) if word.value.contains(['$', '`', '\\']) => {
                        // bash expands such a name twice.
                        self.unreadable(Cause::Substitution);
                        (word, Operations::WRITE)
                    }
                    (Kind::Read | Kind::DuplicateInput, Target::Filename(word) | Target::Duplicate(word)) => {
                        (word, Operations::READ)
                    }
                    (Kind::ReadAndWrite, Target::Filename(word)) => (word, Operations::READ | Operations::WRITE),
                    (_, Target::Filename(word) | Target::Duplicate(word)) => (word, Operations::WRITE),
                }
            }
        };
        let mut words = Vec::new();
        self.expand(parsed.raw(target), &mut words);
        if words.len() != 1 || parsed.raw(target).starts_with('-') {
            self.unreadable(Cause::Syntax);
        }
        for file in words.iter().filter_map(|word| file_of(word, operations)) {
            if operations == Operations::READ { self.locate(file, read) } else { self.touch(file) }
        }
    }

    fn expand(&mut self, raw: &str, words: &mut Vec<Word>) {
        let (mut notes, before) = (Notes::default(), words.len());
        if self.room > 0 {
            word::expand(raw, &mut notes, words);
        }
        for word in &words[before..] {
            self.reserve(word.text.len());
        }
        self.take(notes);
    }

    fn single(&mut self, raw: &str) -> Word {
        let mut notes = Notes::default();
        let word = word::single(raw, &mut notes);
        self.reserve(word.text.len());
        self.take(notes);
        word
    }

    fn take(&mut self, notes: Notes<'_>) {
        notes.unreadable.into_iter().for_each(|cause| self.unreadable(cause));
        if notes.is_bashism && self.is_posix {
            self.unreadable(Cause::Syntax);
        }
        notes.commands.iter().for_each(|line| self.guessing(|reader| reader.line(line)));
    }
}

/// As in `2>&1`, `>&-` and `3>&1-`.
fn is_descriptor(word: &str) -> bool {
    word.strip_suffix('-').unwrap_or(word).bytes().all(|byte| byte.is_ascii_digit())
}
