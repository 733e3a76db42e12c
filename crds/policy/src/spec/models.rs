//! The `models` section.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

/// Which models the pod may ask, and how much.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ModelsSpec {
    /// The models' names as requests give them, in any case; `*` matches any run of characters. Omitted: any model.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow: Option<Vec<String>>,
    /// Limits on the tokens of each pod. All of them hold.
    #[serde(default, skip_serializing_if = "is_default")]
    pub budgets: Vec<TokenBudget>,
}

/// So many tokens for each period. It refills steadily, and a call is refused while none are left.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TokenBudget {
    /// Names the budget in refusals. What has been spent stays with the name when the numbers change.
    pub name: String,
    /// Input and output tokens together, cached ones included.
    pub tokens: u64,
    /// The period, such as 1h or 24h. Default 1m.
    #[serde(default, skip_serializing_if = "is_default")]
    pub per: Option<String>,
}
