//! Validates a component and compares its imports and exports with the world in `guards/wit`.

use outrider_control::display::one_line;
use wasmparser::component_types::{ComponentDefinedType, ComponentEntityType, ComponentValType};
use wasmparser::types::Types;
use wasmparser::{Parser, Payload, Validator, WasmFeatures};

use crate::{MAX_CAUSE_BYTES, ModuleError};

pub const JUDGE: &str = "outrider:guard/judge@1.0.0";
pub const LOG: &str = "outrider:guard/log@1.0.0";
const SCHEMA_SECTION: &str = "outrider-config-schema";

const DESTINATION: &str = "{host:string,port:u16}";
const PHASE: &str = "<request|response|tool-list|tool-call|tool-result>";
const TOOL: &str = "{name:string,arguments:option(string)}";
const VERDICT: &str = "<allow|warn:string|deny:string|edit:list({text:u32,start:u32,end:u32,replacement:string})>";
/// No signature of the world is this long, so rendering stops here.
const MAX_SIGNATURE: usize = 1024;

/// Returns the config schema that the module declares.
pub(crate) fn check(bytes: &[u8]) -> Result<Option<&[u8]>, ModuleError> {
    if !bytes.starts_with(b"\0asm") {
        return Err(ModuleError::Corrupt("it does not start as WebAssembly does".to_owned()));
    }
    if Parser::is_core_wasm(bytes) {
        return Err(wrong(
            "this is a core module, and a guard is a component; link it with wasm-component-ld, or run \
             `wasm-tools component new` on it",
        ));
    }
    // What the sidecar's runtime is built without.
    let absent = WasmFeatures::THREADS
        | WasmFeatures::GC
        | WasmFeatures::GC_TYPES
        | WasmFeatures::EXCEPTIONS
        | WasmFeatures::CM_ASYNC;
    let types = Validator::new_with_features(WasmFeatures::default() - absent).validate_all(bytes).map_err(corrupt)?;
    let outline = Outline::read(bytes).map_err(corrupt)?;

    if !outline.exports.contains(&JUDGE) {
        let exports = if outline.exports.is_empty() { "nothing".to_owned() } else { outline.exports.join(", ") };
        return Err(wrong(&format!("a guard exports {JUDGE}, and this component exports {exports}")));
    }
    if let Some(import) = outline.imports.iter().find(|name| **name != LOG) {
        return Err(wrong(&format!(
            "it imports {import}, and a guard may import only {LOG}; build for wasm32-unknown-unknown, without WASI"
        )));
    }
    let message = format!("{{phase:{PHASE},destination:{DESTINATION},tool:option({TOOL}),texts:list(string)}}");
    let judge = types.component_item_for_export(JUDGE).map(|item| item.ty);
    for (function, argument) in [("inspect", message.as_str()), ("connect", DESTINATION)] {
        if signature(&types, judge, function) != Some(format!("string,{argument},->{VERDICT}")) {
            return Err(wrong(&format!("`{function}` is missing from {JUDGE}, or has other types")));
        }
    }
    let log = types.component_item_for_import(LOG).map(|item| item.ty);
    if log.is_some() && signature(&types, log, "write").as_deref() != Some("<debug|info|warn|error>,string,->") {
        return Err(wrong(&format!("`write` is missing from {LOG}, or has other types")));
    }
    Ok(outline.schema)
}

fn wrong(cause: &str) -> ModuleError {
    ModuleError::WrongInterface(one_line(cause, MAX_CAUSE_BYTES))
}

pub(crate) fn corrupt(error: wasmparser::BinaryReaderError) -> ModuleError {
    ModuleError::Corrupt(one_line(&error.to_string(), MAX_CAUSE_BYTES))
}

#[derive(Default)]
struct Outline<'a> {
    imports: Vec<&'a str>,
    exports: Vec<&'a str>,
    schema: Option<&'a [u8]>,
}

impl<'a> Outline<'a> {
    fn read(bytes: &'a [u8]) -> wasmparser::Result<Self> {
        let mut outline = Self::default();
        let mut depth = 0;
        for payload in Parser::new(0).parse_all(bytes) {
            match payload? {
                Payload::Version { .. } => depth += 1,
                Payload::End(_) => depth -= 1,
                Payload::ComponentImportSection(imports) if depth == 1 => {
                    for import in imports {
                        outline.imports.push(import?.name.name);
                    }
                }
                Payload::ComponentExportSection(exports) if depth == 1 => {
                    for export in exports {
                        outline.exports.push(export?.name.name);
                    }
                }
                Payload::CustomSection(section) if section.name() == SCHEMA_SECTION => {
                    outline.schema = Some(section.data());
                }
                _ => {}
            }
        }
        Ok(outline)
    }
}

/// A function's types, written out by structure.
fn signature(types: &Types, instance: Option<ComponentEntityType>, function: &str) -> Option<String> {
    let ComponentEntityType::Instance(instance) = instance? else { return None };
    let ComponentEntityType::Func(function) = types[instance].exports.get(function)?.ty else { return None };
    let mut out = String::new();
    for (_, param) in &types[function].params {
        render(types, param, &mut out)?;
        out.push(',');
    }
    out.push_str("->");
    if let Some(result) = &types[function].result {
        render(types, result, &mut out)?;
    }
    Some(out)
}

fn render(types: &Types, ty: &ComponentValType, out: &mut String) -> Option<()> {
    if out.len() > MAX_SIGNATURE {
        return None;
    }
    let id = match ty {
        ComponentValType::Primitive(primitive) => {
            out.push_str(&primitive.to_string());
            return Some(());
        }
        ComponentValType::Type(id) => *id,
    };
    let (open, separator, close, members): (_, _, _, Vec<(&str, Option<&ComponentValType>)>) = match &types[id] {
        ComponentDefinedType::Primitive(primitive) => {
            return render(types, &ComponentValType::Primitive(*primitive), out);
        }
        ComponentDefinedType::Record(record) => {
            ("{", ",", "}", record.fields.iter().map(|(name, ty)| (name.as_str(), Some(ty))).collect())
        }
        ComponentDefinedType::Variant(variant) => {
            ("<", "|", ">", variant.cases.iter().map(|(name, case)| (name.as_str(), case.ty.as_ref())).collect())
        }
        ComponentDefinedType::Enum(cases) => ("<", "|", ">", cases.iter().map(|name| (name.as_str(), None)).collect()),
        ComponentDefinedType::List { element, .. } => ("list(", "", ")", vec![("", Some(element))]),
        ComponentDefinedType::Option { ty, .. } => ("option(", "", ")", vec![("", Some(ty))]),
        _ => return None,
    };
    out.push_str(open);
    for (index, (name, ty)) in members.into_iter().enumerate() {
        out.push_str(if index > 0 { separator } else { "" });
        out.push_str(name);
        if let Some(ty) = ty {
            out.push_str(if name.is_empty() { "" } else { ":" });
            render(types, ty, out)?;
        }
    }
    out.push_str(close);
    Some(())
}
