//! Puts the runtime's parts together, for a pod or for no cluster.

use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use outrider_inspect::Memory;
use outrider_wasm::{Compiler, WasmHost};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::builder::Builder;
use crate::files::PolicyFiles;
use crate::host::{Place, Services, Waits};
use crate::loader::Loader;
use crate::lockdown::Switch;
use crate::operator::{Approvals, Follower, Link, ModuleStore, Outbox, Watcher};
use crate::pins::{OperatorPins, PinFile};
use crate::publisher::{Current, Publisher};
use crate::recorder::Recorder;
use crate::remote::Remotes;
use crate::secrets::{History, SecretFolders};
use crate::state::PlaceholderKey;
use crate::{Args, LoadError, Role, StartError};

/// A running runtime. Dropping it ends its tasks.
pub(crate) struct Parts {
    pub current: Arc<Current>,
    pub publisher: Arc<Publisher>,
    pub recorder: Arc<Recorder>,
    pub builder: Arc<Builder>,
    pub state_dir: PathBuf,
    _tasks: JoinSet<()>,
}

struct Setup {
    args: Args,
    role: Role,
    compiler: Compiler,
    state_dir: PathBuf,
    placeholder_key: Arc<PlaceholderKey>,
    tasks: JoinSet<()>,
}

pub(crate) async fn start(args: Args, role: Role, compiler: Compiler) -> Result<Parts, StartError> {
    let state_dir = args.state_dir(role);
    // Others may need to reach ca.pem in a folder that was given; the default one is nobody else's business.
    let mode = if args.state_dir.is_some() { 0o755 } else { 0o700 };
    let created = std::fs::DirBuilder::new().recursive(true).mode(mode).create(&state_dir);
    let placeholder_key = created
        .and_then(|()| PlaceholderKey::open(&state_dir).map(Arc::new))
        .map_err(|error| StartError::State { path: state_dir.clone(), error })?;
    let setup = Setup { args, role, compiler, state_dir, placeholder_key, tasks: JoinSet::new() };
    match role {
        Role::Sidecar => setup.in_pod().await,
        Role::Proxy | Role::Stdio => setup.standalone().await,
    }
}

impl Setup {
    async fn standalone(mut self) -> Result<Parts, StartError> {
        let folders = SecretFolders::local(self.args.secrets_dir.as_deref())?;
        let recorder = Arc::new(Recorder::start(&self.args, self.role, None, &mut self.tasks)?);
        let place = Place::Standalone(PinFile::new(&self.state_dir));
        let publisher = Publisher::new(folders, History::default(), Switch::default(), recorder.clone(), None)?;
        self.tasks.spawn(publisher.clone().follow_secrets());
        let mut loader = Loader::new(self.builder(place), publisher.clone(), recorder.clone());
        let mut files = PolicyFiles::new(&self.args.policies);
        let bundle = files.reload(&mut loader).await?;
        let current = publisher.current().ok_or_else(|| LoadError::Internal("no policy is in force".into()))?;
        let builder = loader.builder.clone();
        self.tasks.spawn(files.follow(loader, bundle));
        Ok(Parts { current, publisher, recorder, builder, state_dir: self.state_dir, _tasks: self.tasks })
    }

    async fn in_pod(mut self) -> Result<Parts, StartError> {
        if !self.args.policies.is_empty() {
            let problem = "has no effect in a pod, where policy comes from the operator".into();
            return Err(StartError::Setting { name: "--policy", problem });
        }
        let link = Arc::new(Link::new(&self.args.pod)?);
        let outbox = Arc::new(Outbox::new(link.clone(), &self.state_dir));
        let recorder = Arc::new(Recorder::start(&self.args, self.role, Some(outbox.clone()), &mut self.tasks)?);
        let metrics = recorder.metrics.clone();
        let pins = Arc::new(OperatorPins::new(link.clone(), &self.state_dir));
        let approvals = Box::new(Approvals::new(link.clone(), metrics.clone(), &self.args.pod));
        let place = Place::Pod { approvals, pins: pins.clone(), waits: Waits::default(), plan: Default::default() };
        let of_pod = Some(self.args.pod.pod_secrets.clone());
        let folders = SecretFolders { root: self.args.secrets_dir.clone(), of_pod };
        let (history, switch) = (History::kept_in(&self.args.pod.secret_history_dir), Switch::open(&self.state_dir));
        let publisher = Publisher::new(folders, history, switch, recorder.clone(), Some(outbox.clone()))?;
        self.tasks.spawn(publisher.clone().follow_secrets());
        let loader = Loader::new(self.builder(place), publisher.clone(), recorder.clone());
        let builder = loader.builder.clone();

        let (wanted, deliveries) = watch::channel(None);
        let modules = ModuleStore::new(link.clone(), &self.state_dir, self.args.wasm.max_module_bytes);
        let mut follower = Follower::new(loader, outbox.clone(), modules, deliveries, &self.state_dir);
        let placeholder_key = self.placeholder_key.clone();
        self.tasks.spawn(
            Watcher {
                link,
                outbox: outbox.clone(),
                publisher: publisher.clone(),
                placeholder_key,
                pins,
                metrics,
                wanted,
            }
            .run(),
        );
        let (shipping, gaps) = (outbox.clone(), recorder.clone());
        self.tasks.spawn(async move { shipping.shipper.run(|records| gaps.archive_gap(records)).await });
        self.tasks.spawn(outbox.run());
        let current = follower.first().await;
        self.tasks.spawn(follower.run());
        Ok(Parts { current, publisher, recorder, builder, state_dir: self.state_dir, _tasks: self.tasks })
    }

    fn builder(&self, place: Place) -> Builder {
        let max_work = self.args.max_work_bytes.unwrap_or(Memory::DEFAULT_MAX_WORK);
        let remotes = Remotes::new(self.args.audit.extra_roots.as_deref());
        Builder {
            limits: self.args.limits(),
            placeholder_key: self.placeholder_key.clone(),
            memory: Arc::new(
                Memory::new(outrider_telemetry::random_id())
                    .with_max_work(max_work)
                    .with_tokens(crate::ledger::read(&self.state_dir)),
            ),
            services: Services { place, remotes, memory_wait: self.args.memory_wait }.into(),
            wasm: WasmHost::new(self.args.wasm.clone(), self.compiler.clone()),
        }
    }
}
