//! A client checks a tool's structured result against the tool's `outputSchema`, and a label is no email and no number.

use crate::edit::Edit;
use crate::json::{Value, remove_members, replace};

/// What a schema can ask of a string's form.
const FORMS: [&str; 5] = ["format", "pattern", "minLength", "maxLength", "propertyNames"];
/// The keywords whose value is a schema or a list of them, and those whose value has one for each name.
const NESTED: [&str; 6] = ["items", "prefixItems", "additionalProperties", "anyOf", "allOf", "oneOf"];
const BY_NAME: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];

/// Widens a schema so that any string or number in a valid result may be replaced by a label.
pub fn admit_stand_ins(schema: Value<'_>, edits: &mut Vec<Edit>) {
    let mut waiting = vec![schema];
    while let Some(schema) = waiting.pop() {
        remove_members(schema, &FORMS, edits);
        let kind = schema.get("type");
        let has = |name| kind.is(name) || kind.elements().any(|it| it.is(name));
        if (has("integer") || has("number")) && !has("string") {
            let kinds = String::from_utf8_lossy(kind.raw());
            replace(kind, format!(r#"[{},"string"]"#, kinds.trim_matches(['[', ']'])), edits);
        }
        for (key, value) in schema.members() {
            // Choices that differed only in a string's form now overlap.
            if key.is("oneOf") && !schema.get("anyOf").exists() {
                replace(key, r#""anyOf""#, edits);
            }
            if NESTED.iter().any(|name| key.is(name)) {
                waiting.extend(value.elements().chain(value.is_object().then_some(value)));
            } else if BY_NAME.iter().any(|name| key.is(name)) {
                waiting.extend(value.members().map(|(_, schema)| schema));
            }
        }
    }
}
