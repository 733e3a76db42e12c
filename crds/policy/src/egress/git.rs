//! git's requests over HTTP, and a rule's conditions on them.

use super::RequestLine;
use super::url::path_forms;
use crate::diagnostic::Problems;
use crate::glob::Wildcard;
use crate::spec::{Access, GitMatch};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GitService {
    /// A clone or a fetch, or the batch call of Git LFS.
    Fetch,
    /// The list of refs that a client asks for before it pushes.
    Advertise,
    Push,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GitRequest {
    pub service: GitService,
    /// In lower case, and with no `.git`.
    pub repository: String,
}

impl GitRequest {
    /// What a request is to git, in each way that a server might read its path.
    fn readings(line: RequestLine) -> Vec<Option<Self>> {
        let query = line.target.split_once('?').map_or("", |(_, query)| query);
        let asks_to_push = percent_encoding::percent_decode_str(query).decode_utf8_lossy().contains("git-receive-pack");
        let is_post = line.method.eq_ignore_ascii_case("POST");
        let read = |path: &str| {
            let before = |end: &str| path.strip_suffix(end);
            let (repository, service) = match (before("/git-receive-pack"), before("/info/refs")) {
                (Some(repository), _) if is_post => (repository, GitService::Push),
                (_, Some(repository)) if line.method == "GET" && asks_to_push => (repository, GitService::Advertise),
                (_, Some(repository)) if line.method == "GET" => (repository, GitService::Fetch),
                _ if is_post => (before("/git-upload-pack").or(before("/info/lfs/objects/batch"))?, GitService::Fetch),
                _ => return None,
            };
            Some(Self { service, repository: bare(repository).to_owned() })
        };
        path_forms(line.target).iter().map(|path| read(path.lower())).collect()
    }

    /// None for a request that no server would take for git's.
    pub fn of(line: RequestLine) -> Option<Self> {
        let path = line.target.split('?').next().unwrap_or_default().as_bytes();
        let has = |word: &[u8]| path.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word));
        // Escapes could spell any of the names.
        (path.contains(&b'%') || has(b"-pack") || has(b"info"))
            .then(|| Self::readings(line))?
            .into_iter()
            .flatten()
            .next()
    }
}

fn bare(repository: &str) -> &str {
    let repository = repository.trim_matches('/');
    repository.strip_suffix(".git").unwrap_or(repository).trim_end_matches('/')
}

#[derive(Debug)]
pub(super) struct GitConditions {
    repositories: Vec<Wildcard>,
    refs: Vec<Wildcard>,
}

impl GitConditions {
    pub fn new(spec: &GitMatch, hosts: &[String], rule: &str, problems: &mut Problems) -> Self {
        let field = format!("{rule}.git");
        let has_host = |text: &str| {
            hosts.iter().any(|host| text.strip_prefix(host).is_some_and(|it| it.starts_with('/')) && host != "*")
        };
        let repository = |text: &str| match bare(text).is_empty() || has_host(text) || text.contains([':', '?', ' ']) {
            true => {
                Err(format!("{text:?} is not a repository's path; write it like acme/app, and give its host in hosts"))
            }
            false => Ok(Wildcard::new(bare(&text.to_lowercase()))),
        };
        let name = |text: &str| match (text.starts_with("refs/") || text == "*") && !text.contains([' ', '?', '[']) {
            true => Ok(Wildcard::new(text)),
            false => Err(format!("{text:?} is not a ref's full name; write it like refs/heads/main or refs/tags/*")),
        };
        Self {
            repositories: problems.each(&field, "repositories", &spec.repositories, repository),
            refs: problems.each(&field, "refs", &spec.refs, name),
        }
    }

    /// `pushed` is one of the refs that a push changes, once those are known. Until then an Allow is taken to match,
    /// and a Deny or an Ask on refs not to.
    pub fn matches(&self, line: RequestLine, pushed: Option<&str>, action: Access) -> bool {
        let is_listed = |reading: &Option<GitRequest>| {
            reading.as_ref().is_some_and(|request| {
                self.repositories.is_empty() || self.repositories.iter().any(|it| it.matches(&request.repository))
            })
        };
        let has_ref = match pushed {
            _ if self.refs.is_empty() => true,
            Some(name) => self.refs.iter().any(|pattern| pattern.matches(name)),
            None => action == Access::Allow,
        };
        let readings = GitRequest::readings(line);
        has_ref && if action == Access::Allow { readings.iter().all(is_listed) } else { readings.iter().any(is_listed) }
    }
}
