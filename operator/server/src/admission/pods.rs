//! Gathers what the pure pod functions need to know.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use kube::Api;

use super::{Admitted, Request, Verdict, is_agent};
use crate::Operator;
use crate::observe::within;
use crate::pod::{self, Context, Labels, NamespaceLimits, Needs, Refusal};
use crate::settings::{OPERATOR, SIDECAR_PORT};

pub async fn mutate(operator: &Operator, request: &Request) -> Verdict {
    let injected = with_context(operator, request, |context| match request.operation.as_str() {
        "CREATE" => pod::inject(&request.object, context),
        _ => Ok(pod::inject_ephemeral(&request.object, &request.old_object, context.needs)),
    });
    let pod::Injected { mut pod, warnings } = injected.await?;
    if request.operation == "CREATE" && pod::has_own_dns(&pod) {
        let name = operator_name(operator);
        let found = tokio::net::lookup_host((name.as_str(), SIDECAR_PORT)).await.ok().and_then(|mut all| all.next());
        let unknown =
            || Refusal(format!("{name} does not resolve, so a pod with this dnsPolicy would not find it; try again"));
        pod::add_host_alias(&mut pod, &name, found.ok_or_else(unknown)?.ip());
    }
    Ok(Admitted { changed: Some(pod), warnings })
}

fn operator_name(operator: &Operator) -> String {
    format!("{OPERATOR}.{}.svc", operator.args.namespace)
}

pub async fn validate(operator: &Operator, request: &Request) -> Verdict {
    let checked = with_context(operator, request, |context| match request.operation.as_str() {
        "CREATE" => pod::check_new(&request.object, context),
        _ => pod::check_update(&request.object, &request.old_object, request.user(), context),
    });
    checked.await?;
    if request.operation != "CREATE" {
        check_relabelling(operator, request, &*namespace_labels(operator, &request.namespace).await?)?;
    }
    Ok(Admitted::default())
}

/// Two agents could otherwise free each other. A guarded controller may still set labels that no selector minds.
fn check_relabelling(operator: &Operator, request: &Request, namespace_labels: &Labels) -> Result<(), Refusal> {
    let user = request.user();
    if !is_agent(operator, user) {
        return Ok(());
    }
    let (old, new) = (pod::labels(&request.old_object), pod::labels(&request.object));
    match operator.desired.borrow().tells_apart(&request.namespace, namespace_labels, &old, &new) {
        Some(object) => Err(Refusal(format!(
            "{user} is the account of a guarded pod, and may not change whether {object} selects a pod"
        ))),
        None => Ok(()),
    }
}

async fn with_context<T>(
    operator: &Operator,
    request: &Request,
    decide: impl FnOnce(&Context) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let namespace_labels = namespace_labels(operator, &request.namespace).await?;
    // From the store, not the desired state: a pod often follows its policy by milliseconds.
    let (policies, desired) = (operator.stores.policies.snapshot(), operator.desired.borrow().clone());
    let specs = within(&policies, &request.namespace).filter_map(|object| match &object.parsed {
        Ok(policy) => Some(&*policy.spec),
        Err(_) => Some(&*desired.policies.get(&object.id.uid)?.in_force.as_ref()?.spec),
    });
    let pod_labels = pod::labels(&request.object);
    let settings = &operator.args.settings;
    let mut with_default_level = Labels::clone(&namespace_labels);
    with_default_level
        .entry(pod::POD_SECURITY_LABEL.into())
        .or_insert_with(|| settings.cluster.default_pod_security.clone());
    let runtime_class = pod::text(&request.object["spec"]["runtimeClassName"]);
    let handler = operator.stores.runtime_handlers.get("", runtime_class);
    decide(&Context {
        sidecar: &settings.sidecar,
        sidecar_variables: &operator.args.sidecar_variables,
        allowed_host_paths: &settings.allowed_host_paths,
        operator_url: &format!("https://{}:{SIDECAR_PORT}", operator_name(operator)),
        operator_ca: &operator.authority.root_pem,
        seal_key: &operator.authority.seal_key,
        has_upstream_ca: operator.args.upstream_ca.is_some(),
        namespace_labels: &with_default_level,
        namespace_limits: &namespace_limits(operator, &request.namespace),
        runtime_handler: handler.as_deref().map_or(runtime_class, String::as_str),
        autopilot: settings.cluster.autopilot,
        needs: &Needs::of(specs.filter(|spec| spec.selects(&namespace_labels, &pod_labels))),
    })
}

fn namespace_limits(operator: &Operator, namespace: &str) -> NamespaceLimits {
    let (ranges, quotas) = (operator.stores.limit_ranges.snapshot(), operator.stores.class_quotas.snapshot());
    NamespaceLimits {
        ranges: within(&ranges, namespace).flat_map(|items| items.iter().cloned()).collect(),
        quota_by_class: within(&quotas, namespace).next().is_some(),
    }
}

async fn namespace_labels(operator: &Operator, name: &str) -> Result<Arc<Labels>, Refusal> {
    if let Some(labels) = operator.stores.namespaces.get("", name) {
        return Ok(labels);
    }
    let found = Api::<Namespace>::all(operator.client.clone()).get_metadata(name).await;
    let found = found.map_err(|error| Refusal(format!("cannot read the namespace {name}: {error}")))?;
    Ok(Arc::new(found.metadata.labels.unwrap_or_default()))
}
