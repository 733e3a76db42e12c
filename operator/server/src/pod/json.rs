//! Reading and editing a pod's JSON, where an absent field and an empty one mean the same.

use serde_json::Value;

use super::Labels;

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn labels(object: &Value) -> Labels {
    let labels = object["metadata"]["labels"].as_object().into_iter().flatten();
    labels.map(|(key, value)| (key.clone(), text(value).to_owned())).collect()
}

pub fn named<'a>(items: &'a Value, name: &str) -> Option<&'a Value> {
    list(items).iter().find(|item| item["name"] == name)
}

/// The list `key` of an object, made if it is absent.
pub fn list_mut<'a>(object: &'a mut Value, key: &str) -> &'a mut Vec<Value> {
    let slot = &mut object[key];
    if !slot.is_array() {
        *slot = Value::Array(Vec::new());
    }
    slot.as_array_mut().expect("it was just made a list")
}

/// Whether `path` is `folder` or lies below it.
pub fn within(path: &str, folder: &str) -> bool {
    std::path::Path::new(path).starts_with(folder)
}
