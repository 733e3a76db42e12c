//! Fits the sidecar's size preset to the pod's QoS class and pod-level resources, and to its namespace's limits.

use serde_json::{Value, json};

use super::Refusal;
use super::json::list;
use super::quantity::{CPU, MEMORY, STORAGE, amount, quantity, scaled};

/// What the shared files take; and that with a full audit log and the kubelet's five log files, at their defaults.
const STORAGE_REQUEST: u64 = 4 << 20;
const STORAGE_LIMIT: u64 = 160 << 20;

/// What a namespace demands of a pod's resources.
#[derive(Clone, Debug, Default)]
pub struct NamespaceLimits {
    /// The items of all its LimitRanges.
    pub ranges: Vec<Value>,
    /// Whether a ResourceQuota counts BestEffort pods apart from the others.
    pub quota_by_class: bool,
}

impl NamespaceLimits {
    fn of_type<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.ranges.iter().filter(move |range| range["type"] == kind)
    }
}

/// The sidecar's `resources`, for a pod that has no sidecar. Pod-level resources grow by as much.
pub fn fit(pod: &mut Value, preset: &Value, limits: &NamespaceLimits) -> Result<Value, Refusal> {
    let spec = &pod["spec"];
    let class = QosClass::of(spec);
    // Elsewhere a BestEffort pod loses nothing by becoming Burstable, and its sidecar stays bounded.
    if class == QosClass::BestEffort && limits.quota_by_class {
        return Ok(json!({}));
    }
    let mut fitted = preset.clone();
    // The kubelet evicts a pod whose volumes and logs pass the sum of its containers' limits.
    let limits_storage = containers(spec).any(|container| !container["resources"]["limits"][STORAGE].is_null());
    if limits_storage && fitted["limits"][STORAGE].is_null() {
        fitted["limits"][STORAGE] = quantity(STORAGE_LIMIT, STORAGE);
        fitted["requests"][STORAGE] = quantity(STORAGE_REQUEST, STORAGE);
    }
    for (resource, least) in [(CPU, 10), (MEMORY, 32 << 20), (STORAGE, STORAGE_REQUEST)] {
        let spec = &pod["spec"];
        let (request, limit) = (amount(&fitted["requests"], resource), amount(&fitted["limits"], resource));
        let Some(wanted_request) = request.or(limit) else { continue };
        let guaranteed = class == QosClass::Guaranteed && resource != STORAGE;
        let bounds = Bounds::of(spec, resource, limits);
        if bounds.max.is_some_and(|max| max < least.min(wanted_request)) {
            return Err(Refusal(format!(
                "a LimitRange leaves the sidecar less than the {} of {resource} that it needs; raise the range's max, \
                 or lower the pod's own limits",
                super::text(&quantity(least.min(wanted_request), resource))
            )));
        }
        let limit = limit.or(guaranteed.then_some(wanted_request)).or(bounds.max).map(|limit| bounds.clamp(limit));
        let mut request = bounds.clamp(wanted_request);
        if let Some(limit) = limit {
            let by_ratio = bounds.ratio.map_or(0, |ratio| (limit as f64 / ratio).ceil() as u64);
            request = if guaranteed { limit } else { request.max(by_ratio).min(limit) };
            fitted["limits"][resource] = quantity(limit, resource);
        }
        fitted["requests"][resource] = quantity(request, resource);
        grow_pod_level(&mut pod["spec"], resource, request, limit.unwrap_or(request));
    }
    Ok(fitted)
}

/// The agent keeps all that it was given, and the containers' sum stays within the pod's.
fn grow_pod_level(spec: &mut Value, resource: &str, request: u64, limit: u64) {
    for (side, more) in [("requests", request), ("limits", limit)] {
        if let Some(present) = amount(&spec["resources"][side], resource) {
            spec["resources"][side][resource] = quantity(present.saturating_add(more), resource);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum QosClass {
    Guaranteed,
    Burstable,
    BestEffort,
}

impl QosClass {
    /// The API server has filled in requests from limits by now. Pod-level resources, if there are any, decide alone.
    fn of(spec: &Value) -> Self {
        let amounts = |resources: &Value| {
            let positive = |side, resource| amount(&resources[side], resource).filter(|amount| *amount > 0);
            [CPU, MEMORY].map(|resource| (positive("requests", resource), positive("limits", resource)))
        };
        let mut pairs = amounts(&spec["resources"]).to_vec();
        if pairs.iter().all(|pair| *pair == (None, None)) {
            pairs = containers(spec).flat_map(|container| amounts(&container["resources"])).collect();
        }
        if pairs.iter().all(|pair| *pair == (None, None)) {
            Self::BestEffort
        } else if pairs.iter().all(|(request, limit)| limit.is_some() && request == limit) {
            Self::Guaranteed
        } else {
            Self::Burstable
        }
    }
}

/// What LimitRanges allow the sidecar of one resource.
struct Bounds {
    min: u64,
    max: Option<u64>,
    /// Of limit to request.
    ratio: Option<f64>,
}

impl Bounds {
    fn of(spec: &Value, resource: &str, limits: &NamespaceLimits) -> Self {
        let each = |kind, bound| limits.of_type(kind).filter_map(move |range| amount(&range[bound], resource));
        let left_in_pod = each("Pod", "max").map(|max| max.saturating_sub(pod_limit(spec, resource)));
        // Two parts that are each within a ratio are within it together.
        let ranges = limits.of_type("Container").chain(limits.of_type("Pod"));
        let ratios = ranges.filter_map(|range| scaled(&range["maxLimitRequestRatio"][resource], 0));
        Self {
            min: each("Container", "min").max().unwrap_or(0),
            max: each("Container", "max").chain(left_in_pod).min(),
            ratio: ratios.reduce(f64::min),
        }
    }

    fn clamp(&self, amount: u64) -> u64 {
        amount.max(self.min).min(self.max.unwrap_or(u64::MAX))
    }
}

/// The most that the pod's own containers may use at one time.
fn pod_limit(spec: &Value, resource: &str) -> u64 {
    let limit = |holder: &Value| amount(&holder["resources"]["limits"], resource);
    let (mut running, mut peak) = (0u64, 0);
    for container in list(&spec["initContainers"]) {
        let with_it = running.saturating_add(limit(container).unwrap_or(0));
        peak = peak.max(with_it);
        if container["restartPolicy"] == "Always" {
            running = with_it;
        }
    }
    let running = list(&spec["containers"]).iter().filter_map(limit).fold(running, u64::saturating_add);
    limit(spec).unwrap_or(peak.max(running))
}

fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    list(&spec["initContainers"]).iter().chain(list(&spec["containers"]))
}
