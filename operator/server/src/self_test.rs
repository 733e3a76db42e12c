//! `helm test`: dry runs through the API server, which show that it can reach the webhooks and that they judge.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, ApiResource, DynamicObject, PostParams};
use outrider_api::{AuditAccessReview, GuardPolicy};
use outrider_control::pod::{CAPTURE_LABEL, CONTAINER, INJECT_LABEL};
use serde_json::{Value, json};

#[derive(Debug, thiserror::Error)]
pub enum SelfTestError {
    #[error(transparent)]
    Kube(#[from] kube::Error),
    #[error("{0}")]
    Wrong(&'static str),
    #[error("audit records are not kept: {0}")]
    NotKept(String),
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
    match dry_run(ApiResource::erase::<Pod>(&()), json!({"containers": [container]})).await {
        Ok(pod) if pod.data["spec"]["initContainers"][0]["name"] == CONTAINER => {
            println!("ok: a labelled pod gets the sidecar");
        }
        Ok(_) => return Err(SelfTestError::Wrong("a labelled pod did not get the sidecar")),
        // The operator's own namespace may well enforce Pod Security.
        Err(kube::Error::Api(status)) if status.message.contains(&format!("{CAPTURE_LABEL}=proxy")) => {
            println!("ok: a labelled pod that cannot be captured is refused");
        }
        Err(kube::Error::Api(status)) if status.message.contains("violates PodSecurity") => {
            return Err(SelfTestError::Wrong(
                "the API server's default Pod Security level refuses the sidecar; give that level in the chart's \
                 cluster.defaultPodSecurity",
            ));
        }
        Err(kube::Error::Api(status)) if status.message.contains("autogke-") => {
            return Err(SelfTestError::Wrong("GKE Autopilot refuses the sidecar; set the chart's cluster.autopilot"));
        }
        Err(error) => return Err(error.into()),
    }

    let policy = || ApiResource::erase::<GuardPolicy>(&());
    dry_run(policy(), json!({"egress": {"defaultAction": "Deny"}})).await?;
    println!("ok: a sound policy is accepted");
    match dry_run(policy(), json!({"egres": {}})).await {
        Err(kube::Error::Api(status)) if status.message.contains("did you mean") => {
            println!("ok: a misspelt policy is refused");
        }
        Err(error) => return Err(error.into()),
        Ok(_) => return Err(SelfTestError::Wrong("a misspelt policy was accepted")),
    }

    let params = PostParams { dry_run: true, ..Default::default() };
    let review = Api::all(client).create(&params, &AuditAccessReview::new("self-test", Default::default())).await?.spec;
    match review.not_kept {
        None => println!("ok: audit records are kept"),
        Some(why) if review.path.is_none() => println!("warning: audit records are not kept: {why}"),
        Some(why) => return Err(SelfTestError::NotKept(why)),
    }
    Ok(())
}
