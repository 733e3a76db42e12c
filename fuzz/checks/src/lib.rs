//! What must hold for any input, one function for each fuzz target. The tests replay `fuzz/cases`: the seeds, and
//! every input that ever broke a check.

mod bodies;
mod calls;
mod formats;
mod rules;
mod sidecar;

pub use bodies::{json, mcp, restore, sse};
pub use calls::calls;
pub use formats::{audit, policy, text};
pub use rules::{dns, paths, urls};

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

    replay!(audit, calls, dns, json, mcp, paths, policy, restore, sse, text, urls);
}
