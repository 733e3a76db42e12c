//! The kubelet's pods folder holds every Secret and token on the node. The node agent gives up reading them.

use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, AccessNet, PathBeneath, PathFd, PathFdError, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, RulesetStatus, Scope,
};

#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    #[error(transparent)]
    Folder(#[from] PathFdError),
    #[error(transparent)]
    Landlock(#[from] RulesetError),
}

/// Leaves this thread, and those that it starts, no right to files but to list folders under `pods_dir`. Newer kernels
/// also take away TCP. False if the kernel has no Landlock, and nothing was taken away.
pub fn confine(pods_dir: &Path) -> Result<bool, SandboxError> {
    let status = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V6))?
        .handle_access(AccessNet::from_all(ABI::V6))?
        .scope(Scope::from_all(ABI::V6))?
        .create()?
        .add_rule(PathBeneath::new(PathFd::new(pods_dir)?, AccessFs::ReadDir))?
        .restrict_self()?;
    // Every version of Landlock covers reading and writing files, so a partial ruleset will do.
    Ok(status.ruleset != RulesetStatus::NotEnforced)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::ErrorKind::PermissionDenied;

    #[test]
    fn a_confined_thread_lists_pods_but_neither_reads_nor_changes_their_files() {
        let pods = tempfile::tempdir().unwrap();
        let file = pods.path().join("token");
        fs::write(&file, "private").unwrap();
        let confined = || {
            assert!(super::confine(pods.path()).unwrap(), "this test needs a kernel with Landlock");
            assert_eq!(fs::read_dir(&pods).unwrap().count(), 1);
            assert_eq!(fs::read(&file).unwrap_err().kind(), PermissionDenied);
            assert_eq!(fs::write(&file, "").unwrap_err().kind(), PermissionDenied);
            assert_eq!(fs::remove_file(&file).unwrap_err().kind(), PermissionDenied);
        };
        std::thread::scope(|scope| scope.spawn(confined).join().unwrap());
    }
}
