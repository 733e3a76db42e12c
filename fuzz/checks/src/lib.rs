//! What must hold for any input, one function for each fuzz target. The tests replay `fuzz/cases`: the seeds, and
//! every input that ever broke a check.

mod actions;
mod bodies;
mod calls;
mod formats;
#[path = "../../../sidecar/proxy/src/upstream/no_proxy.rs"]
pub mod no_proxy_lists;
/// The operator is a program, with no library to link.
#[path = "../../../operator/server/src/pod/quantity.rs"]
pub mod quantities;
mod rules;
mod sidecar;
mod uploads;

pub use actions::{patch, push, script, shell};
pub use bodies::{files, json, mcp, restore, sse};
pub use calls::calls;
pub use formats::{audit, fields, module, no_proxy, node, policy, printed, quantity, secrets, segments, sql, text};
pub use rules::{dns, paths, urls};
pub use uploads::{frames, uploads, windows};

#[cfg(test)]
mod tests {
    macro_rules! replay {
        ($($target:ident),*) => {$(
            #[test]
            fn $target() {
                let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../cases/", stringify!($target));
                let cases: Vec<_> = std::fs::read_dir(folder).unwrap().map(|case| case.unwrap().path()).collect();
                assert!(!cases.is_empty());
                for case in cases {
                    println!("{}", case.display());
                    super::$target(&std::fs::read(case).unwrap());
                }
            }
        )*};
    }

    replay!(
        audit, calls, dns, fields, files, frames, json, mcp, module, no_proxy, node, patch, paths, policy, printed,
        push, quantity, restore, script, secrets, segments, shell, sql, sse, text, uploads, urls, windows
    );
}
