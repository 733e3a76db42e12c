{{- define "outrider.monitoringLabels" -}}
{{- $own := include "outrider.labels" (index . 0) | fromYaml }}
{{- merge (include "outrider.strings" (index . 1) | fromJson) $own | toYaml }}
{{- end }}

{{- with .Values.monitoring }}
{{- if .podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: outrider-sidecars
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "outrider.monitoringLabels" (list $ .labels) | nindent 4 }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchExpressions:
      - {key: outrider.dev/guarded, operator: Exists}
  podMetricsEndpoints:
    - {port: outrider-admin, path: /metrics, interval: {{ .interval }}}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: outrider-operator
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "outrider.monitoringLabels" (list $ .labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "outrider.selectorLabels" $ | nindent 6 }}
  podMetricsEndpoints:
    - {port: metrics, path: /metrics, interval: {{ .interval }}}
{{- end }}
{{- if .alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: outrider
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "outrider.monitoringLabels" (list $ .labels) | nindent 4 }}
spec: {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- with .dashboards }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: outrider-dashboards
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
  labels: {{- include "outrider.monitoringLabels" (list $ .labels) | nindent 4 }}
data:
  outrider-overview.json: {{ $.Files.Get "dashboards/overview.json" | toJson }}
  outrider-traces.json: {{ $.Files.Get (printf "dashboards/traces-%s.json" .traces) | toJson }}
{{- end }}
{{- end }}
{{- end }}
