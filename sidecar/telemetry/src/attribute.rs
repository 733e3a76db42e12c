//! Every span and attribute name that the sidecar writes. Dashboards query these.
//!
//! The service is `outrider-sidecar`. An exchange's span is named `METHOD host`, or `mcp-method tool` for MCP, and has
//! the error status when it was blocked or failed.

pub const SIDECAR_SERVICE: &str = "outrider-sidecar";

/// Children of an exchange's span.
pub const GUARDS_SPAN: &str = "guards";
pub const APPROVAL_SPAN: &str = "approval";
pub const UPSTREAM_SPAN: &str = "upstream";

pub const SERVICE_NAME: &str = "service.name";
pub const POD_NAME: &str = "k8s.pod.name";
pub const POD_NAMESPACE: &str = "k8s.namespace.name";

/// The id that `kubectl outrider explain` takes.
pub const DECISION_ID: &str = "outrider.decision.id";
/// `Allow`, `Warn`, `Rewrite` or `Block`.
pub const VERDICT: &str = "outrider.verdict";
/// `Http`, `Connection`, `Dns`, `WebSocket` or `Stdio`.
pub const KIND: &str = "outrider.kind";
pub const POLICY: &str = "outrider.policy";
pub const POLICY_DIGEST: &str = "outrider.policy.digest";
pub const GUARD: &str = "outrider.guard";
pub const RULE: &str = "outrider.rule";
pub const FINDINGS: &str = "outrider.findings";
pub const UNSCANNED: &str = "outrider.unscanned";
pub const APPROVER: &str = "outrider.approver";

pub const SERVER_ADDRESS: &str = "server.address";
pub const SERVER_PORT: &str = "server.port";
pub const HTTP_METHOD: &str = "http.request.method";
pub const HTTP_STATUS: &str = "http.response.status_code";
pub const URL_PATH: &str = "url.path";

pub const GEN_AI_PROVIDER: &str = "gen_ai.provider.name";
pub const GEN_AI_OPERATION: &str = "gen_ai.operation.name";
pub const GEN_AI_MODEL: &str = "gen_ai.request.model";
pub const GEN_AI_INPUT_TOKENS: &str = "gen_ai.usage.input_tokens";
pub const GEN_AI_OUTPUT_TOKENS: &str = "gen_ai.usage.output_tokens";
pub const GEN_AI_TOOL: &str = "gen_ai.tool.name";
pub const MCP_METHOD: &str = "mcp.method.name";
pub const MCP_VERSION: &str = "mcp.protocol.version";
