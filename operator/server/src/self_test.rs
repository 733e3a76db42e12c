//! `helm test`: dry runs through the API server, which show that it can reach the webhooks and that they judge.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, ApiResource, DynamicObject, PostParams};
use outrider_api::GuardPolicy;
use outrider_control::pod::{CONTAINER, INJECT_LABEL};
use serde_json::{Value, json};

#[derive(Debug, thiserror::Error)]
pub enum SelfTestError {
    #[error(transparent)]
    Kube(#[from] kube::Error),
    #[error("{0}")]
    Wrong(&'static str),
}

pub async fn self_test() -> Result<(), SelfTestError> {
    let client = kube::Client::try_default().await?;
    let dry_run = async |kind: ApiResource, spec: Value| {
        let mut object = DynamicObject::new("outrider-self-test", &kind).data(json!({"spec": spec}));
        object.metadata.labels = Some([(INJECT_LABEL.to_owned(), "true".to_owned())].into());
        let params = PostParams { dry_run: true, ..Default::default() };
        Api::<DynamicObject>::default_namespaced_with(client.clone(), &kind).create(&params, &object).await
    };
    let restricted = json!({
        "runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let limits = json!({"limits": {"cpu": "10m", "memory": "16Mi"}});
    let container = json!({"name": "agent", "image": "agent", "securityContext": restricted, "resources": limits});
    let pod = dry_run(ApiResource::erase::<Pod>(&()), json!({"containers": [container]})).await?;
    if pod.data["spec"]["initContainers"][0]["name"] != CONTAINER {
        return Err(SelfTestError::Wrong("a labelled pod did not get the sidecar"));
    }
    println!("ok: a labelled pod gets the sidecar");

    let policy = || ApiResource::erase::<GuardPolicy>(&());
    dry_run(policy(), json!({"egress": {"defaultAction": "Deny"}})).await?;
    println!("ok: a sound policy is accepted");
    match dry_run(policy(), json!({"egres": {}})).await {
        Err(kube::Error::Api(status)) if status.message.contains("did you mean") => {
            println!("ok: a misspelt policy is refused");
            Ok(())
        }
        Err(error) => Err(error.into()),
        Ok(_) => Err(SelfTestError::Wrong("a misspelt policy was accepted")),
    }
}
