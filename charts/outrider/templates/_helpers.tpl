{{/* Objects have fixed names: a cluster has one Outrider, and running pods hold the Service's name. */}}

{{- define "outrider.selectorLabels" -}}
app.kubernetes.io/name: outrider
app.kubernetes.io/component: operator
{{- end }}

{{- define "outrider.labels" -}}
app.kubernetes.io/name: outrider
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes (list $ image). A tag may be a digest. */}}
{{- define "outrider.image" -}}
{{- $image := index . 1 }}
{{- $tag := $image.tag | default (index . 0).Chart.AppVersion | toString }}
{{- $image.repository }}{{ ternary "@" ":" (hasPrefix "sha256:" $tag) }}{{ $tag }}
{{- end }}

{{/* A map's values as strings. Helm reads numbers as floats, and would print large ones with an exponent. */}}
{{- define "outrider.strings" -}}
{{- $strings := dict }}
{{- range $name, $value := . }}
{{- $_ := set $strings $name (ternary $value (toJson $value) (kindIs "string" $value)) }}
{{- end }}
{{- toJson $strings }}
{{- end }}

{{/* The user is the image's, so that OpenShift can assign its own. */}}
{{- define "outrider.podSecurityContext" -}}
runAsNonRoot: true
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "outrider.securityContext" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* The operator's --sidecar-variables: the settings of each size preset. They can hold credentials. */}}
{{- define "outrider.sidecarVariables" -}}
{{- $sidecar := .Values.sidecar }}
{{- $env := include "outrider.strings" $sidecar.settings | fromJson }}
{{- with .Values.otlp.endpoint }}{{ $env = merge $env (dict "OTEL_EXPORTER_OTLP_ENDPOINT" .) }}{{ end }}
{{- $_ := set $env "OUTRIDER_MAX_MODULE_BYTES" (toJson .Values.wasm.maxModuleBytes) }}
{{- $_ = set $env "OUTRIDER_MAX_PENDING_APPROVALS" (toJson .Values.approvals.maxPendingPerPod) }}
{{- $presets := dict }}
{{- range $name, $size := $sidecar.sizes }}
{{- $own := deepCopy $env }}
{{- range $variable, $value := include "outrider.strings" $size.settings | fromJson }}
{{- $_ := set $own $variable $value }}
{{- end }}
{{- $_ := set $presets $name $own }}
{{- end }}
{{- toJson $presets }}
{{- end }}

{{/* audit.archive as JSON. An upgrade with --reuse-values brings none of a newer chart's defaults. */}}
{{- define "outrider.archive" -}}
{{- $resources := dict "requests" (dict "cpu" "25m" "memory" "64Mi") "limits" (dict "memory" "512Mi") }}
{{- $defaults := dict "enabled" true "size" "10Gi" "retentionDays" 30 "findingsRetentionDays" 365 "resources" $resources }}
{{- range $name, $value := .Values.audit.archive }}{{ $_ := set $defaults $name $value }}{{ end }}
{{- toJson $defaults }}
{{- end }}

{{/* Not empty if there is somewhere to keep records. A claim that no class serves would make the install hang. */}}
{{- define "outrider.hasArchive" -}}
{{- $archive := include "outrider.archive" . | fromJson }}
{{- if $archive.enabled }}
{{- if or $archive.url $archive.storageClass (lookup "v1" "PersistentVolumeClaim" .Release.Namespace "outrider-archive") }}true
{{- else }}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
{{- if eq (get (.metadata.annotations | default dict) "storageclass.kubernetes.io/is-default-class") "true" }}true{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* The operator's --settings. */}}
{{- define "outrider.settings" -}}
{{- $sidecar := .Values.sidecar }}
{{- if not (hasKey $sidecar.sizes $sidecar.size) }}
{{- fail (printf "sidecar.size is %q, but sidecar.sizes has only: %s" $sidecar.size (keys $sidecar.sizes | sortAlpha | join ", ")) }}
{{- end }}
{{- $sizes := dict }}
{{- range $name, $size := $sidecar.sizes }}
{{- $_ := set $sizes $name (dict "resources" (pick $size "requests" "limits")) }}
{{- end }}
{{- dict
  "sidecar" (dict
    "image" (include "outrider.image" (list . $sidecar.image))
    "pullPolicy" $sidecar.image.pullPolicy
    "imagePullSecrets" $sidecar.imagePullSecrets
    "nodeCapture" ((.Values.nodeCapture).enabled | default false)
    "size" $sidecar.size
    "sizes" $sizes)
  "cluster" (dict
    "domain" (.Values.cluster.domain | lower | trimAll ".")
    "ranges" .Values.cluster.ranges
    "defaultPodSecurity" (.Values.cluster.defaultPodSecurity | default "privileged")
    "autopilot" (.Values.cluster.autopilot | default false))
  "allowedHostPaths" .Values.admission.allowedHostPaths
  "approvalTtlSeconds" .Values.approvals.ttlSeconds
  "maxPendingApprovals" .Values.approvals.maxPendingPerPod
  "maxPins" .Values.pins.maxPerNamespace
  "maxPolicyMebibytes" ((.Values.policies).maxMebibytesPerNamespace | default 32)
  "checkpointRetentionHours" .Values.audit.checkpointRetentionHours
  "maxCheckpoints" (.Values.audit.maxCheckpointsPerNamespace | default 10000)
  "hasArchive" (not (empty (include "outrider.hasArchive" .)))
  "certificateRotationSeconds" .Values.operator.certificateRotationSeconds
  | toJson }}
{{- end }}
