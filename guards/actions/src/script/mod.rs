//! Reads a script of calls, which is how Codex works: `text(await tools.exec_command({"cmd": "ls"}))`.
//!
//! Such a script can only act through `tools`. So it is its calls, as long as each is spelt out with literal arguments
//! and nothing in it could reach `tools` another way, or change a value on its way there.

mod limits;

use std::collections::HashMap;
use std::ops::Range;

use oxc_allocator::Allocator;
use oxc_ast::AstKind;
use oxc_ast::ast::{
    ArrayExpressionElement, AssignmentTarget, BindingPattern, CallExpression, Expression, ObjectPropertyKind,
    PropertyKind, SimpleAssignmentTarget, TemplateLiteral, UnaryOperator, VariableDeclarationKind,
};
use oxc_ast_visit::Visit;
use oxc_parser::{ParseOptions, Parser};
use oxc_span::{GetSpan, SourceType, Span};
use serde_json::{Value, json};

use crate::names::split_prefix;
use crate::{Action, Cause, Operations, patch, shell};

const MAX_CALLS: usize = 256;
/// Constants may be built from each other, so their size is counted as they are used.
const MAX_VALUE_BYTES: usize = 8 * 1024 * 1024;

/// The names that a script may use without declaring them. They only show, keep or work out values.
const HARMLESS: [&str; 27] = [
    "text",
    "image",
    "generatedImage",
    "notify",
    "store",
    "load",
    "exit",
    "yield_control",
    "ALL_TOOLS",
    "console",
    "JSON",
    "Promise",
    "String",
    "Number",
    "Boolean",
    "Array",
    "Math",
    "Date",
    "Error",
    "Map",
    "Set",
    "parseInt",
    "parseFloat",
    "setTimeout",
    "undefined",
    "NaN",
    "Infinity",
];
/// Any script has these, even one that declares the same name in some inner scope.
const POWERFUL: [&str; 14] = [
    "tools",
    "eval",
    "Function",
    "globalThis",
    "global",
    "self",
    "window",
    "Reflect",
    "Proxy",
    "require",
    "process",
    "fetch",
    "WebAssembly",
    "Symbol",
];

/// Whether a tool of this name takes a script of calls.
pub fn is_runner(tool: &str) -> bool {
    split_prefix(tool).1 == "exec"
}

/// The script in a call of a tool that takes one.
pub(crate) fn source_of<'a>(tool: &str, arguments: &'a Value) -> Option<&'a str> {
    let (name, source) = arguments.as_object().filter(|fields| fields.len() == 1)?.iter().next()?;
    source.as_str().filter(|_| is_runner(tool) && matches!(name.as_str(), "input" | "code"))
}

#[derive(Default)]
pub struct Script {
    /// Each tool's name, with its arguments.
    pub calls: Vec<(String, Value)>,
    /// Empty if the calls are all that it does.
    pub actions: Vec<Action>,
    /// The strings that go to `apply_patch` and nowhere else.
    pub patches: Vec<Literal>,
}

/// Where a string literal stands in the script.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Literal {
    /// Without its quotes.
    pub inside: Range<usize>,
    pub quote: u8,
    /// It is tagged `String.raw`, so a backslash is itself.
    pub is_raw: bool,
}

pub fn read(source: &str) -> Script {
    let (mut script, cause) = parse(source).unwrap_or_else(|cause| (Script::default(), Some(cause)));
    if let Some(cause) = cause {
        script.actions.push(Action::Unreadable(cause));
        script.actions.extend(shell::paths_in_code(source).map(Action::File));
    }
    if script.calls.is_empty() && cause.is_some() && !source.contains("tools") {
        // Other agents have a tool of this name that is a shell.
        shell::Reader::new("", &mut script.actions).typed(source);
    }
    script
}

fn parse(source: &str) -> Result<(Script, Option<Cause>), Cause> {
    limits::check(source)?;
    let allocator = Allocator::default();
    let options = ParseOptions { allow_return_outside_function: true, preserve_parens: false, ..Default::default() };
    let parsed = Parser::new(&allocator, source, SourceType::mjs()).with_options(options).parse();
    if parsed.panicked || !parsed.diagnostics.is_empty() {
        return Err(Cause::Syntax);
    }
    let mut survey = Survey::default();
    survey.visit_program(&parsed.program);
    Ok(survey.finish(source))
}

/// What is known of a name, in whatever scope.
#[derive(Default)]
struct Name<'a> {
    declarations: usize,
    uses: usize,
    /// The uses that were read as a literal value.
    literal_uses: usize,
    patch_uses: usize,
    constant: Option<&'a Expression<'a>>,
    /// It starts as a number, and nothing but `++` and `--` changes it.
    starts_as_number: bool,
    is_assigned: bool,
    is_index: bool,
}

#[derive(Default)]
struct Survey<'a> {
    names: HashMap<&'a str, Name<'a>>,
    calls: Vec<(&'a str, &'a CallExpression<'a>)>,
    /// The uses of `Object` that only list what is in a value.
    listings: usize,
    has_code: bool,
    room: usize,
}

fn is_reflective(property: &str) -> bool {
    property.starts_with("__") || matches!(property, "constructor" | "prototype" | "caller" | "callee")
}

fn tool_of<'a>(call: &'a CallExpression<'a>) -> Option<&'a str> {
    let member = call.callee.as_member_expression()?;
    member.object().is_specific_id("tools").then(|| member.static_property_name()).flatten()
}

impl<'a> Visit<'a> for Survey<'a> {
    fn enter_node(&mut self, kind: AstKind<'a>) {
        self.has_code |= match kind {
            AstKind::BindingIdentifier(id) => {
                self.names.entry(id.name.as_str()).or_default().declarations += 1;
                false
            }
            AstKind::IdentifierReference(id) => {
                self.names.entry(id.name.as_str()).or_default().uses += 1;
                false
            }
            AstKind::VariableDeclaration(all) => {
                for one in &all.declarations {
                    let BindingPattern::BindingIdentifier(id) = &one.id else { continue };
                    let name = self.names.entry(id.name.as_str()).or_default();
                    name.constant = one.init.as_ref().filter(|_| all.kind == VariableDeclarationKind::Const);
                    name.starts_as_number = one.init.as_ref().is_some_and(Expression::is_number_literal);
                }
                false
            }
            AstKind::CallExpression(call) => {
                self.calls.extend(tool_of(call).map(|tool| (tool, call)));
                false
            }
            AstKind::StaticMemberExpression(member) => {
                let lists = matches!(member.property.name.as_str(), "keys" | "values" | "entries");
                self.listings += usize::from(lists && member.object.is_specific_id("Object"));
                is_reflective(&member.property.name)
            }
            AstKind::ComputedMemberExpression(member) => match &member.expression {
                Expression::StringLiteral(name) => is_reflective(&name.value),
                Expression::Identifier(index) => {
                    self.names.entry(index.name.as_str()).or_default().is_index = true;
                    false
                }
                index => !index.is_number_literal(),
            },
            AstKind::BindingProperty(property) => property.key.static_name().is_none_or(|name| is_reflective(&name)),
            AstKind::AssignmentExpression(assignment) => match &assignment.left {
                AssignmentTarget::AssignmentTargetIdentifier(id) => {
                    self.names.entry(id.name.as_str()).or_default().is_assigned = true;
                    HARMLESS.contains(&id.name.as_str())
                }
                _ => true,
            },
            AstKind::UpdateExpression(update) => {
                !matches!(update.argument, SimpleAssignmentTarget::AssignmentTargetIdentifier(_))
            }
            AstKind::UnaryExpression(unary) => unary.operator == UnaryOperator::Delete,
            AstKind::ForOfStatement(each) => each.left.is_assignment_target(),
            AstKind::ForInStatement(each) => each.left.is_assignment_target(),
            AstKind::ThisExpression(_)
            | AstKind::Class(_)
            | AstKind::WithStatement(_)
            | AstKind::ImportExpression(_)
            | AstKind::ImportMeta(_)
            | AstKind::ImportDeclaration(_)
            | AstKind::ExportFromDeclaration(_)
            | AstKind::ExportAllDeclaration(_) => true,
            _ => false,
        };
    }
}

impl<'a> Survey<'a> {
    fn finish(mut self, source: &str) -> (Script, Option<Cause>) {
        let (mut script, mut cause, calls) = (Script::default(), None, std::mem::take(&mut self.calls));
        self.room = MAX_VALUE_BYTES;
        if calls.len() > MAX_CALLS {
            return (script, Some(Cause::Limit));
        }
        let mut patches = Vec::new();
        for (tool, call) in &calls {
            let argument = call.arguments.first().map(|argument| argument.as_expression());
            let value = argument.map_or(Some(json!({})), |argument| self.value(argument?, 0));
            let Some(value) = value.filter(|_| call.arguments.len() <= 1) else {
                cause = Some(Cause::ComputedName);
                // Rules on the tool's name still hold.
                script.calls.push(((*tool).into(), Value::Null));
                continue;
            };
            if *tool == "apply_patch" && value.as_str().is_some_and(|text| patch::is_patch(text.as_bytes())) {
                patches.extend(argument.flatten());
                if let Some(Some(Expression::Identifier(id))) = argument {
                    self.names.entry(id.name.as_str()).or_default().patch_uses += 1;
                }
            }
            script.calls.push(((*tool).into(), if value.is_string() { json!({"input": value}) } else { value }));
        }
        let is_sound = |(&name, known): (&&str, &Name)| match name {
            "tools" => known.declarations == 0 && known.uses == calls.len(),
            // Text for an index could be `constructor`.
            _ if known.is_index && (known.declarations != 1 || !known.starts_as_number || known.is_assigned) => false,
            "Object" => known.declarations == 0 && known.uses == self.listings,
            _ if POWERFUL.contains(&name) => false,
            _ if HARMLESS.contains(&name) => known.declarations == 0 || name != "String",
            // Any other use of an object or a list could change it.
            _ if known.literal_uses > 0 && known.literal_uses < known.uses => !matches!(
                known.constant,
                Some(Expression::ObjectExpression(_) | Expression::ArrayExpression(_) | Expression::Identifier(_))
            ),
            _ => known.declarations > 0,
        };
        if self.has_code || !self.names.iter().all(is_sound) {
            return (script, cause.or(Some(Cause::Code)));
        }
        script.patches = patches.into_iter().filter_map(|patch| self.literal(patch, source)).collect();
        script.patches.sort_by_key(|literal| literal.inside.start);
        script.patches.dedup();
        if calls.is_empty() {
            script.actions.push(Action::Other(Operations::READ));
        }
        (script, cause)
    }

    /// The value of an expression that is literal, or is made of constants that are.
    fn value(&mut self, expression: &'a Expression<'a>, depth: usize) -> Option<Value> {
        self.room = self.room.checked_sub(64 + expression.span().size() as usize / 4).filter(|_| depth < 32)?;
        let depth = depth + 1;
        Some(match expression {
            Expression::NullLiteral(_) => Value::Null,
            Expression::BooleanLiteral(literal) => literal.value.into(),
            Expression::NumericLiteral(literal) => number(literal.value),
            Expression::UnaryExpression(unary) if unary.operator == UnaryOperator::UnaryNegation => {
                number(-self.value(&unary.argument, depth)?.as_f64()?)
            }
            Expression::StringLiteral(literal) => self.text(&literal.value)?.into(),
            Expression::TemplateLiteral(template) => self.template(template, false, depth)?.into(),
            Expression::TaggedTemplateExpression(tagged) if tagged.tag.is_specific_member_access("String", "raw") => {
                self.template(&tagged.quasi, true, depth)?.into()
            }
            Expression::BinaryExpression(sum) if sum.operator.as_str() == "+" => {
                let (left, right) = (self.value(&sum.left, depth - 1)?, self.value(&sum.right, depth)?);
                self.text(&[left.as_str()?, right.as_str()?].concat())?.into()
            }
            Expression::ArrayExpression(list) => {
                let items = list.elements.iter().map(ArrayExpressionElement::as_expression);
                items.map(|item| self.value(item?, depth)).collect::<Option<_>>()?
            }
            Expression::ObjectExpression(object) => {
                let member = |property: &'a ObjectPropertyKind<'a>| {
                    let property = property.as_property().filter(|it| it.kind == PropertyKind::Init && !it.computed)?;
                    let name = property.key.static_name().filter(|name| !is_reflective(name))?;
                    Some((name.into_owned(), self.value(&property.value, depth)?))
                };
                Value::Object(object.properties.iter().map(member).collect::<Option<_>>()?)
            }
            Expression::Identifier(id) => {
                let name = self.names.get_mut(id.name.as_str()).filter(|name| name.declarations == 1)?;
                name.literal_uses += 1;
                let constant = name.constant?;
                self.value(constant, depth)?
            }
            // A patch is often written as a list of its lines.
            Expression::CallExpression(call) => {
                let member =
                    call.callee.as_member_expression().filter(|it| it.static_property_name() == Some("join"))?;
                let (Expression::ArrayExpression(_), [between]) = (member.object(), &call.arguments[..]) else {
                    return None;
                };
                let (lines, between) =
                    (self.value(member.object(), depth)?, self.value(between.as_expression()?, depth)?);
                let lines: Vec<_> = lines.as_array()?.iter().map(Value::as_str).collect::<Option<_>>()?;
                self.room = self.room.checked_sub(lines.len() * between.as_str()?.len())?;
                lines.join(between.as_str()?).into()
            }
            _ => return None,
        })
    }

    fn text(&mut self, text: &str) -> Option<String> {
        self.room = self.room.checked_sub(text.len())?;
        Some(text.to_owned())
    }

    fn template(&mut self, template: &'a TemplateLiteral<'a>, is_raw: bool, depth: usize) -> Option<String> {
        let mut text = String::new();
        for (at, part) in template.quasis.iter().enumerate() {
            text += &self.text(if is_raw { &part.value.raw } else { part.value.cooked.as_ref()? })?;
            if let Some(inner) = template.expressions.get(at) {
                text += self.value(inner, depth)?.as_str()?;
            }
        }
        Some(text)
    }

    fn literal(&self, patch: &Expression<'a>, source: &str) -> Option<Literal> {
        let at = |span: Span, is_raw| {
            let (start, end) = (span.start as usize, span.end as usize);
            Literal { inside: start + 1..end - 1, quote: source.as_bytes()[start], is_raw }
        };
        match patch {
            Expression::StringLiteral(literal) => Some(at(literal.span, false)),
            Expression::TemplateLiteral(template) if template.expressions.is_empty() => Some(at(template.span, false)),
            Expression::TaggedTemplateExpression(tagged) if tagged.quasi.expressions.is_empty() => {
                Some(at(tagged.quasi.span, true))
            }
            Expression::Identifier(id) => {
                let name = self.names.get(id.name.as_str()).filter(|name| name.patch_uses == name.uses)?;
                self.literal(name.constant?, source)
            }
            _ => None,
        }
    }
}

fn number(value: f64) -> Value {
    if value.fract() == 0.0 && value.abs() < 1e15 { (value as i64).into() } else { value.into() }
}
