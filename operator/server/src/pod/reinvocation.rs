//! A pod that has the sidecar already: the API server calls the webhook again after other mutators, and `kubectl debug`
//! copies pods. The sidecar is made afresh, with those of the others' edits that cannot weaken it.

use outrider_control::pod::CONTAINER;
use serde_json::Value;

use super::json::{list, list_mut, named};
use super::{Context, Refusal, seal, sidecar};

const KEPT: [&str; 4] = ["resources", "resizePolicy", "terminationMessagePath", "terminationMessagePolicy"];
/// The sidecar would also inherit these from the pod's own `securityContext`.
const KEPT_SECURITY: [&str; 3] = ["runAsGroup", "appArmorProfile", "seLinuxOptions"];

/// Takes the sidecar and its volumes out of the pod, and returns the container.
pub fn remove_sidecar(pod: &mut Value, context: &Context) -> Result<Option<Value>, Refusal> {
    let earlier = named(&pod["spec"]["initContainers"], CONTAINER).cloned();
    let claimed = earlier.is_some()
        || named(&pod["spec"]["containers"], CONTAINER).is_some()
        || list(&pod["spec"]["volumes"]).iter().any(|volume| sidecar::owns_volume(super::text(&volume["name"])));
    if !claimed {
        return Ok(None);
    }
    // With another image it is somebody's own container, or a rewrite for a mirror that we must not undo.
    if earlier.as_ref().is_none_or(|earlier| earlier["image"] != context.sidecar.image.as_str()) {
        seal::verify(pod, context.seal_key)?;
    }
    list_mut(&mut pod["spec"], "initContainers").retain(|container| container["name"] != CONTAINER);
    list_mut(&mut pod["spec"], "volumes").retain(|volume| !sidecar::owns_volume(super::text(&volume["name"])));
    Ok(earlier)
}

/// Validating plugins insist on what their mutating halves set, such as AlwaysPullImages and LimitRanger.
pub fn keep_edits(earlier: &Value, fresh: &mut Value) {
    let keep = |from: &Value, to: &mut Value, fields: &[&str]| {
        for field in fields.iter().filter(|field| !from[field].is_null()) {
            to[field] = from[field].clone();
        }
    };
    keep(earlier, fresh, &KEPT);
    keep(&earlier["securityContext"], &mut fresh["securityContext"], &KEPT_SECURITY);
    // A looser policy could pick an image that was left on the node.
    if earlier["imagePullPolicy"] == "Always" {
        keep(earlier, fresh, &["imagePullPolicy"]);
    }
}
