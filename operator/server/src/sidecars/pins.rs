//! Pins a tool's definition on first sight, and records a change for a person to accept.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use futures_util::{StreamExt, TryStreamExt};
use http::StatusCode;
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{Api, Patch};
use kube::runtime::events::EventType;
use outrider_api::{ChangedTool, ToolPin, ToolPinSpec};
use outrider_control::display::spell_out;
use outrider_control::{MAX_BATCH, MAX_DEFINITION_BYTES, Pin, PinReply, PinRequest, Sighting};
use serde_json::json;

use super::{Caller, Failure, Sidecar, require};
use crate::Operator;
use crate::desired::status::whole_seconds;
use crate::observe::within;
use crate::text::{clip, fingerprint, slug};

pub(super) async fn record(
    State(operator): State<Arc<Operator>>,
    Caller(sidecar): Caller,
    Json(PinRequest { sightings }): Json<PinRequest>,
) -> Result<Json<PinReply>, Failure> {
    require(sightings.len() <= MAX_BATCH, "too many sightings for one request")?;
    let fits = |s: &Sighting| s.server.len() <= 512 && s.tool.len() <= 512 && (1..=128).contains(&s.digest.len());
    let _creating = sidecar.creating.lock().await;
    let (namespace, all) = (sidecar.pod().namespace.clone(), operator.stores.pins.snapshot());
    let known: HashMap<_, _> =
        within(&all, &namespace).map(|pin| ((&pin.spec.server, &pin.spec.tool), &pin.0)).collect();
    let limit = operator.args.settings.max_pins;
    let mut room = limit.saturating_sub(known.len());
    let mut work = Vec::new();
    for sighting in sightings.iter().filter(|sighting| fits(sighting)) {
        let pin = known.get(&(&sighting.server, &sighting.tool)).copied();
        if pin.is_none() && room == 0 {
            let why = format!("the namespace has {limit} ToolPins (pins.maxPerNamespace); delete those not in use");
            sidecar.event(&operator, EventType::Warning, "TooManyPins", &why);
            return Err(Failure(StatusCode::FORBIDDEN, why));
        }
        room -= usize::from(pin.is_none());
        work.push(settle(&operator, &sidecar, sighting, pin));
    }
    Ok(Json(PinReply { pins: futures_util::stream::iter(work).buffered(8).try_collect().await? }))
}

async fn settle(operator: &Operator, sidecar: &Sidecar, seen: &Sighting, known: Option<&ToolPin>) -> kube::Result<Pin> {
    let pod = sidecar.pod();
    let api = Api::<ToolPin>::namespaced(operator.client.clone(), &pod.namespace);
    let (server, tool, digest) = (seen.server.clone(), seen.tool.clone(), seen.digest.clone());
    // Spelt out and not blanked, since whoever accepts a definition must see what is hidden in it.
    let definition = clip(&spell_out(&seen.definition), MAX_DEFINITION_BYTES).to_owned();
    let pin = match known {
        Some(pin) => pin.clone(),
        None => {
            let name = format!("{}-{}", slug(&tool), clip(&fingerprint(&[&server, &tool]), 24));
            let spec = ToolPinSpec { server, tool, digest, definition: definition.clone(), accepted_by: None };
            match operator.metrics.wrote("ToolPin", api.create(&Default::default(), &ToolPin::new(&name, spec)).await) {
                Err(kube::Error::Api(status)) if status.is_already_exists() => api.get(&name).await?,
                created => created?,
            }
        }
    };
    if pin.spec.digest != seen.digest && pin.pending_change().is_none_or(|change| change.digest != seen.digest) {
        let seen_at = whole_seconds(Timestamp::now());
        let changed = ChangedTool { digest: seen.digest.clone(), definition, pod: pod.id.name.clone(), seen_at };
        let (name, patch) = (pin.name_any(), Patch::Merge(json!({"status": {"changed": changed}})));
        operator.metrics.wrote("ToolPin", api.patch_status(&name, &Default::default(), &patch).await)?;
        let message = format!("A tool's definition differs from ToolPin {name}: {} on {}", seen.tool, seen.server);
        sidecar.event(operator, EventType::Warning, "ToolChanged", &message);
    }
    Ok(Pin { server: seen.server.clone(), tool: seen.tool.clone(), digest: pin.spec.digest })
}
