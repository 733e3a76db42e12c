//! The settings that `outrider proxy`, `sidecar` and `stdio` share. Each flag has an `OUTRIDER_*` variable.

use std::path::PathBuf;
use std::time::Duration;

use outrider_control::pod::{env, path};
use outrider_inspect::Limits;

use crate::SecretSettings;
use crate::sinks::{SyslogAddress, WebhookUrl};

/// Which command is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Policy comes from files, and records are printed on stdout.
    Proxy,
    /// Policy comes from files, and records are printed on stderr.
    Stdio,
    /// Policy comes from the operator.
    Sidecar,
}

#[derive(Clone, Debug, clap::Args)]
#[group(id = "runtime")]
pub struct Args {
    /// A policy file; repeat for more. Changes take effect while running. With none, the default policy applies
    #[arg(long = "policy", value_name = "FILE", env = "OUTRIDER_POLICY")]
    pub policies: Vec<PathBuf>,
    /// Where keys, tool pins and the audit log are kept [default: ~/.local/state/outrider]
    #[arg(long, value_name = "DIR", env = env::STATE_DIR)]
    pub state_dir: Option<PathBuf>,
    /// Secret NAME is the folder NAME/ here, with a file per key
    #[arg(long, value_name = "DIR", env = env::SECRETS_DIR)]
    pub secrets_dir: Option<PathBuf>,

    /// How deep JSON may nest, up to 1024
    #[arg(long, value_name = "N", env = "OUTRIDER_MAX_JSON_DEPTH", help_heading = "Limits")]
    #[arg(default_value_t = Limits::default().max_json_depth)]
    #[arg(value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=1024))]
    pub max_json_depth: usize,
    /// The largest event or line of a stream
    #[arg(long, value_name = "SIZE", env = "OUTRIDER_MAX_EVENT_BYTES", help_heading = "Limits")]
    #[arg(default_value_t = Limits::default().max_event_bytes, value_parser = parse_size)]
    pub max_event_bytes: usize,
    /// Memory for tokenized values; the least recently used go first
    #[arg(long, value_name = "SIZE", env = "OUTRIDER_MAX_VAULT_BYTES", help_heading = "Limits")]
    #[arg(default_value_t = Limits::default().max_vault_bytes, value_parser = parse_size)]
    pub max_vault_bytes: usize,
    /// Memory for judging one message: its decoded copies, findings and edits [default: from the memory limit, or 1Gi]
    #[arg(long, value_name = "SIZE", env = "OUTRIDER_MAX_WORK_BYTES", help_heading = "Limits")]
    #[arg(value_parser = parse_size)]
    pub max_work_bytes: Option<usize>,
    /// How long a large event waits for its turn. The proxy, which alone has events, sets it.
    #[arg(skip)]
    pub memory_wait: Duration,

    #[command(flatten)]
    pub wasm: outrider_wasm::Settings,
    #[command(flatten)]
    pub audit: AuditArgs,
    #[command(flatten)]
    pub pod: PodArgs,
    #[arg(skip)]
    pub secret_settings: SecretSettings,
}

#[derive(Clone, Debug, clap::Args)]
pub struct AuditArgs {
    /// The size at which the audit file is rotated
    #[arg(long, value_name = "SIZE", env = "OUTRIDER_AUDIT_MAX_BYTES", help_heading = "Audit")]
    #[arg(default_value = "16Mi", value_parser = parse_size)]
    pub audit_max_bytes: usize,
    /// How many rotated audit files are kept
    #[arg(long, value_name = "N", env = "OUTRIDER_AUDIT_KEEP", help_heading = "Audit")]
    #[arg(default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub audit_keep: u32,
    /// Write records to the file only, and print none
    #[arg(long, env = "OUTRIDER_AUDIT_QUIET", help_heading = "Audit")]
    pub audit_quiet: bool,
    /// POST each record that has a finding to this URL
    #[arg(long, value_name = "URL", env = env::AUDIT_WEBHOOK, help_heading = "Audit", hide_env_values = true)]
    pub audit_webhook: Option<WebhookUrl>,
    /// The webhook's Authorization header
    #[arg(long, value_name = "VALUE", env = env::AUDIT_WEBHOOK_AUTHORIZATION, help_heading = "Audit")]
    #[arg(hide_env_values = true, requires = "audit_webhook", value_parser = sensitive)]
    pub audit_webhook_authorization: Option<http::HeaderValue>,
    /// Send each record that has a finding to udp://HOST:PORT or tcp://HOST:PORT
    #[arg(long, value_name = "ADDRESS", env = "OUTRIDER_AUDIT_SYSLOG", help_heading = "Audit")]
    pub audit_syslog: Option<SyslogAddress>,
    /// More roots to trust for the webhook and for remote guards, as PEM text.
    #[arg(skip)]
    pub extra_roots: Option<String>,
}

/// What the webhook sets in a pod. People don't type these, so help leaves them out.
#[derive(Clone, Debug, clap::Args)]
pub struct PodArgs {
    #[arg(long, hide = true, env = env::OPERATOR_URL)]
    pub operator_url: Option<String>,
    #[arg(long, hide = true, env = env::OPERATOR_CA, allow_hyphen_values = true)]
    pub operator_ca: Option<String>,
    #[arg(long, hide = true, env = env::TOKEN_FILE, default_value = path::TOKEN)]
    pub token_file: PathBuf,
    #[arg(long, hide = true, env = env::POD_SECRETS, value_delimiter = ',')]
    pub pod_secrets: Vec<String>,
    #[arg(long, hide = true, default_value = path::SECRET_HISTORY)]
    pub secret_history_dir: PathBuf,
    #[arg(long, hide = true, env = env::SECRET_SETTINGS)]
    pub secret_settings_preset: Option<String>,
    #[arg(long, hide = true, env = env::FETCH_UPSTREAM_CA)]
    pub fetch_upstream_ca: bool,
    #[arg(long, hide = true, env = env::POD_NAME)]
    pub pod_name: Option<String>,
    #[arg(long, hide = true, env = env::POD_NAMESPACE)]
    pub pod_namespace: Option<String>,
    #[arg(long, hide = true, env = "OUTRIDER_MAX_PENDING_APPROVALS", default_value_t = 16)]
    pub max_pending_approvals: u16,
}

impl Args {
    pub fn state_dir(&self, role: Role) -> PathBuf {
        match (&self.state_dir, role) {
            (Some(given), _) => given.clone(),
            (None, Role::Sidecar) => path::STATE.into(),
            (None, _) => default_state_dir(),
        }
    }

    pub(crate) fn limits(&self) -> Limits {
        Limits {
            max_json_depth: self.max_json_depth,
            max_event_bytes: self.max_event_bytes,
            max_vault_bytes: self.max_vault_bytes,
        }
    }
}

/// The state folder of a command that runs with no cluster and no `--state-dir`.
pub fn default_state_dir() -> PathBuf {
    let configured = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let base = configured.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    base.map_or_else(|| ".outrider".into(), |base| base.join("outrider"))
}

/// Reads a number of bytes as Kubernetes writes it: `4096`, `64Ki`, `16Mi`, `1G`.
pub fn parse_size(text: &str) -> Result<usize, String> {
    let size = usize::try_from(outrider_policy::parse_size(text)?).unwrap_or(usize::MAX);
    if size == 0 { Err("give a size above zero, such as 64Ki or 16Mi".into()) } else { Ok(size) }
}

pub(crate) fn sensitive(text: &str) -> Result<http::HeaderValue, http::header::InvalidHeaderValue> {
    let mut value = http::HeaderValue::try_from(text.trim())?;
    value.set_sensitive(true);
    Ok(value)
}
