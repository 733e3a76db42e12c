//! Write a WASM guard for Outrider. A guard is a type that holds its config, and judges messages:
//!
//! ```
//! use outrider_guard::{Guard, Message, Verdict};
//!
//! #[derive(serde::Deserialize)]
//! struct NoCodename {
//!     codename: String,
//! }
//!
//! impl Guard for NoCodename {
//!     fn inspect(&self, message: &Message) -> Verdict {
//!         if message.texts.iter().any(|text| text.contains(&self.codename)) {
//!             return Verdict::deny("names a secret project");
//!         }
//!         Verdict::Allow
//!     }
//! }
//!
//! outrider_guard::export!(NoCodename, schema = r#"{"required": ["codename"]}"#);
//!
//! let guard = NoCodename { codename: "Falcon".into() };
//! assert_eq!(guard.inspect(&Message::request(["Hello"])), Verdict::Allow);
//! ```

#[doc(hidden)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "../wit",
        world: "guard",
        pub_export_macro: true,
        export_macro_name: "export_world",
        default_bindings_module: "outrider_guard::bindings",
        additional_derives: [PartialEq, Eq],
    });
}

use std::ops::Range;

pub use bindings::exports::outrider::guard::judge::{Destination, Edit, Message, Phase, Tool, Verdict};
pub use bindings::outrider::guard::log::Level;

/// The policy's `wasm.config` is deserialised into `Self` for each call.
pub trait Guard: serde::de::DeserializeOwned {
    fn inspect(&self, message: &Message) -> Verdict;

    /// Judges a new connection, before it is made.
    fn connect(&self, _destination: &Destination) -> Verdict {
        Verdict::Allow
    }
}

impl Verdict {
    /// The reason goes to the audit log, so it must not quote the text.
    pub fn warn(reason: impl Into<String>) -> Self {
        Self::Warn(reason.into())
    }

    /// The reason goes to the caller and the audit log, so it must not quote the text.
    pub fn deny(reason: impl Into<String>) -> Self {
        Self::Deny(reason.into())
    }

    /// `Allow` if there are none.
    pub fn edits(edits: impl IntoIterator<Item = Edit>) -> Self {
        let edits: Vec<Edit> = edits.into_iter().collect();
        if edits.is_empty() { Self::Allow } else { Self::Edit(edits) }
    }
}

impl Edit {
    /// Replaces the bytes `range` of `message.texts[text]`.
    pub fn new(text: usize, range: Range<usize>, replacement: impl Into<String>) -> Self {
        Self { text: text as u32, start: range.start as u32, end: range.end as u32, replacement: replacement.into() }
    }
}

/// Messages for unit tests.
impl Message {
    pub fn new(phase: Phase, texts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let destination = Destination { host: "example.com".to_owned(), port: 443 };
        Self { phase, destination, tool: None, texts: texts.into_iter().map(Into::into).collect() }
    }

    pub fn request(texts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new(Phase::Request, texts)
    }

    /// `arguments` is JSON.
    pub fn tool_call(name: &str, arguments: &str) -> Self {
        let tool = Tool { name: name.to_owned(), arguments: Some(arguments.to_owned()) };
        Self { tool: Some(tool), ..Self::new(Phase::ToolCall, [arguments]) }
    }
}

/// Writes to the sidecar's log, or in a unit test to stderr. Never log the text that you judge.
pub fn log(level: Level, message: &str) {
    if cfg!(target_arch = "wasm32") {
        bindings::outrider::guard::log::write(level, message);
    } else {
        eprintln!("{level:?}: {message}");
    }
}

#[doc(hidden)]
pub fn call<G: Guard, T>(config: &str, subject: T, judge: fn(&G, &T) -> Verdict) -> Verdict {
    // The place only: a panic's message often quotes the text.
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        log(Level::Error, &format!("panic at {place}"));
    }));
    let guard = serde_json::from_str(config).unwrap_or_else(|error| {
        log(Level::Error, &format!("the config passed the schema, but does not fit the guard's type: {error}"));
        std::process::abort()
    });
    let verdict = judge(&guard, &subject);
    // The instance ends with this call, and takes its memory with it.
    std::mem::forget((guard, subject));
    verdict
}

/// Makes a [`Guard`] the module's export. `schema` is the JSON Schema of its config, as a `&str` constant.
#[macro_export]
macro_rules! export {
    ($guard:ty, schema = $schema:expr $(,)?) => {
        $crate::export!($guard);

        #[cfg(target_arch = "wasm32")]
        const _: () = {
            const TEXT: &str = $schema;
            #[unsafe(link_section = "outrider-config-schema")]
            #[used]
            static SCHEMA_SECTION: [u8; TEXT.len()] = *TEXT.as_bytes().first_chunk().unwrap();
        };
        #[cfg(not(target_arch = "wasm32"))]
        const _: &str = $schema;
    };
    ($guard:ty) => {
        const _: () = {
            struct Exported;

            impl $crate::bindings::exports::outrider::guard::judge::Guest for Exported {
                fn inspect(config: String, message: $crate::Message) -> $crate::Verdict {
                    $crate::call(&config, message, <$guard as $crate::Guard>::inspect)
                }

                fn connect(config: String, destination: $crate::Destination) -> $crate::Verdict {
                    $crate::call(&config, destination, <$guard as $crate::Guard>::connect)
                }
            }

            #[cfg(target_arch = "wasm32")]
    $crate::bindings::export_world!(Exported with_types_in $crate::bindings);
            // A build for unit tests exports nothing; this keeps the guard from counting as dead code there.
            #[cfg(not(target_arch = "wasm32"))]
            let _ = <Exported as $crate::bindings::exports::outrider::guard::judge::Guest>::inspect;
        };
    };
}
