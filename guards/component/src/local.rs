//! Modules that are files: `file://` and `builtin://`.

use std::fs::File;
use std::io::Read as _;
use std::path::Path;

use crate::{Module, ModuleError};

impl Module {
    /// Reads no more of the file than the limit allows.
    pub fn from_file(path: &Path, max_bytes: usize) -> Result<Self, ModuleError> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take((max_bytes as u64).saturating_add(1)).read_to_end(&mut bytes))
            .map_err(|cause| ModuleError::Unreadable { path: path.to_owned(), cause })?;
        Self::new(&bytes, max_bytes)
    }

    /// The file `NAME.wasm` of `dir`. A name that the folder doesn't list never becomes a path.
    pub fn builtin(dir: &Path, name: &str, max_bytes: usize) -> Result<Self, ModuleError> {
        let mut names: Vec<String> = std::fs::read_dir(dir)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| Some(entry.file_name().to_str()?.strip_suffix(".wasm")?.to_owned()))
            .collect();
        if names.iter().any(|known| known == name) {
            return Self::from_file(&dir.join(format!("{name}.wasm")), max_bytes);
        }
        names.sort();
        let available = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
        Err(ModuleError::NoSuchBuiltin { name: name.to_owned(), dir: dir.to_owned(), available })
    }
}
