//! The JSON Schema that a module declares for its config.

use std::sync::Arc;

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use outrider_control::display::one_line;
use serde_json::Value;

use crate::{MAX_CAUSE_BYTES, ModuleError};

const MAX_SCHEMA_BYTES: usize = 64 << 10;
const MAX_PROBLEMS: usize = 5;
/// A schema and its references can describe exponential work in a few lines; this many steps is far beyond real use.
const MAX_EXPANDED_NODES: usize = 100_000;
const MAX_EXPANDED_DEPTH: usize = 64;
const URL: &str = "outrider:///config-schema";

#[derive(Debug, thiserror::Error)]
#[error("the config does not match the module's schema: {}", problems.join("; "))]
pub struct ConfigError {
    /// Each names its field, as in `config.phrases[0]: want string, but got number`.
    pub problems: Vec<String>,
}

/// A module that declares none takes any config.
#[derive(Clone)]
pub struct ConfigSchema(Option<Arc<(Schemas, SchemaIndex)>>);

impl ConfigSchema {
    pub(crate) fn parse(section: Option<&[u8]>) -> Result<Self, ModuleError> {
        let Some(section) = section else { return Ok(Self(None)) };
        let bad = |cause: String| ModuleError::BadSchema(one_line(&cause, MAX_CAUSE_BYTES));
        if section.len() > MAX_SCHEMA_BYTES {
            return Err(bad(format!("it is larger than {MAX_SCHEMA_BYTES} bytes")));
        }
        let json: Value = serde_json::from_slice(section).map_err(|error| bad(error.to_string()))?;
        expand(&json, &json, 0, &mut { MAX_EXPANDED_NODES }).map_err(|cause| bad(cause.to_owned()))?;
        let mut compiler = Compiler::new();
        // The default loader would let a module read this machine's files.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let mut schemas = Schemas::new();
        compiler.add_resource(URL, json).map_err(|error| bad(format!("{error:#}")))?;
        let index = compiler.compile(URL, &mut schemas).map_err(|error| bad(format!("{error:#}")))?;
        Ok(Self(Some(Arc::new((schemas, index)))))
    }

    /// `null`, an omitted config, counts as `{}`.
    pub fn check(&self, config: &Value) -> Result<(), ConfigError> {
        let Some((schemas, index)) = self.0.as_deref() else { return Ok(()) };
        let empty = Value::Object(serde_json::Map::new());
        let config = if config.is_null() { &empty } else { config };
        schemas.validate(config, *index).map_err(|error| {
            let mut problems = Vec::new();
            collect_leaves(&error, &mut problems);
            ConfigError { problems }
        })
    }
}

/// Walks the schema with its references written out, to bound the work of validating against it.
fn expand(root: &Value, node: &Value, depth: usize, budget: &mut usize) -> Result<(), &'static str> {
    if depth > MAX_EXPANDED_DEPTH || *budget == 0 {
        return Err("its references are recursive, or expand too far");
    }
    *budget -= 1;
    match node {
        Value::Array(items) => items.iter().try_for_each(|item| expand(root, item, depth + 1, budget)),
        Value::Object(fields) => fields.iter().try_for_each(|(key, value)| match (key.as_str(), value) {
            ("$ref", Value::String(reference)) => {
                let pointer = reference.strip_prefix('#').filter(|pointer| !pointer.contains('%'));
                let target = pointer.and_then(|pointer| root.pointer(pointer));
                expand(
                    root,
                    target.ok_or("a $ref must point into the schema, as #/$defs/NAME does")?,
                    depth + 1,
                    budget,
                )
            }
            ("$dynamicRef" | "$recursiveRef", Value::String(_)) => Err("dynamic references are not supported"),
            ("$id" | "id", Value::String(_)) if depth > 0 => Err("only the root may have an $id"),
            _ => expand(root, value, depth + 1, budget),
        }),
        _ => Ok(()),
    }
}

fn collect_leaves(error: &ValidationError, problems: &mut Vec<String>) {
    if error.causes.is_empty() && problems.len() < MAX_PROBLEMS {
        let mut field = "config".to_owned();
        for token in &error.instance_location.tokens {
            match token {
                boon::InstanceToken::Prop(name) => field = format!("{field}.{name}"),
                boon::InstanceToken::Item(index) => field = format!("{field}[{index}]"),
            }
        }
        problems.push(one_line(&format!("{field}: {}", error.kind), 300));
    }
    for cause in &error.causes {
        collect_leaves(cause, problems);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(schema: Value) -> Result<ConfigSchema, ModuleError> {
        ConfigSchema::parse(Some(schema.to_string().as_bytes()))
    }

    #[test]
    fn a_mismatch_names_the_field() {
        let schema = parse(json!({
            "properties": {"words": {"items": {"$ref": "#/$defs/word"}}},
            "$defs": {"word": {"type": "string"}},
        }))
        .unwrap();
        assert!(schema.check(&json!({"words": ["a"]})).is_ok());
        let problems = schema.check(&json!({"words": ["a", 7]})).unwrap_err().problems;
        assert_eq!(problems, ["config.words[1]: want string, but got number"]);
    }

    #[test]
    fn an_omitted_config_is_an_empty_object() {
        assert!(parse(json!({"type": "object"})).unwrap().check(&Value::Null).is_ok());
        let error = parse(json!({"required": ["words"]})).unwrap().check(&Value::Null).unwrap_err();
        assert!(error.to_string().contains("words"), "{error}");
    }

    #[test]
    fn a_schema_cannot_refer_to_a_file() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("other.json");
        std::fs::write(&file, "{}").unwrap();
        for keyword in ["$ref", "$schema"] {
            assert!(parse(json!({keyword: format!("file://{}", file.display())})).is_err(), "{keyword}");
        }
    }

    #[test]
    fn a_schema_that_describes_exponential_work_is_refused() {
        let mut defs = serde_json::Map::from_iter([("d18".to_owned(), json!({}))]);
        for level in 0..18 {
            let next = json!({"$ref": format!("#/$defs/d{}", level + 1)});
            defs.insert(format!("d{level}"), json!({"allOf": [next, next, next, next]}));
        }
        let error = parse(json!({"$ref": "#/$defs/d0", "$defs": defs})).err().unwrap();
        assert!(error.to_string().contains("expand too far"), "{error}");
    }
}
