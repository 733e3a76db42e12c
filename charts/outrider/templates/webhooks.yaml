{{/*
Every webhook fails closed, so each is narrowed to the requests that concern Outrider: with the operator away, the
rest of the cluster works as before. The operator fills in caBundle, which keeps this output the same on each run.
*/}}

{{/* Takes (list $ name path). */}}
{{- define "outrider.webhook" -}}
{{- $root := index . 0 -}}
- name: {{ index . 1 }}.outrider.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Fail
  timeoutSeconds: {{ $root.Values.admission.timeoutSeconds }}
  clientConfig:
    service: {name: outrider-operator, namespace: {{ $root.Release.Namespace | quote }}, path: {{ index . 2 }}, port: 443}
{{- end }}

{{/* The three ways for a pod to concern us: its namespace's label, its own, or a claim to be guarded. Takes (list $ verb). */}}
{{- define "outrider.podWebhooks" -}}
{{- $root := index . 0 }}
{{- $verb := index . 1 }}
{{- range $by := list "namespace" "label" "claim" }}
{{ include "outrider.webhook" (list $root (printf "%s.pods" $by) (printf "/%s/pods" $verb)) }}
  {{- if eq $verb "mutate" }}
  reinvocationPolicy: IfNeeded
  {{- end }}
  rules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    - {apiGroups: [""], apiVersions: [v1], resources: [pods/ephemeralcontainers], operations: [UPDATE], scope: Namespaced}
  namespaceSelector:
    matchExpressions:
      - {key: outrider.dev/inject, operator: {{ ternary "In" "NotIn" (eq $by "namespace") }}, values: ["true"]}
  {{- if eq $by "namespace" }}
  matchConditions:
    - name: system-pods-need-a-label-of-their-own
      expression: >-
        !(request.namespace in ['kube-system', '{{ $root.Release.Namespace }}']) || (has(object.metadata.labels) &&
        object.metadata.labels.exists(key, key == 'outrider.dev/guarded' ||
        (key == 'outrider.dev/inject' && object.metadata.labels[key] != 'false')))
  {{- else if eq $by "label" }}
  objectSelector:
    matchExpressions:
      - {key: outrider.dev/inject, operator: Exists}
      - {key: outrider.dev/inject, operator: NotIn, values: ["false"]}
  {{- else }}
  objectSelector:
    matchExpressions:
      - {key: outrider.dev/guarded, operator: Exists}
      - {key: outrider.dev/inject, operator: NotIn, values: ["true"]}
  {{- end }}
{{- end }}
{{- end }}

{{/* AKS would add to each namespaceSelector: upgrades would conflict, and a namespace's label could exempt its pods. */}}
{{- define "outrider.webhookAnnotations" -}}
admissions.enforcer/disabled: "true"
{{- end }}

{{- define "outrider.notTheOperator" -}}
- name: not-the-operator
  expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:outrider-operator'
{{- end }}

{{- define "outrider.aWorkload" -}}
- name: a-workload
  expression: >-
    request.userInfo.username.startsWith('system:serviceaccount:') &&
    !request.userInfo.username.startsWith('system:serviceaccount:kube-system:')
{{- end }}

{{- $written := "guardpolicies, clusterguardpolicies, guardoverrides, clusterguardoverrides, toolapprovals, toolpins" }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: outrider
  annotations: {{- include "outrider.webhookAnnotations" . | nindent 4 }}
  labels: {{- include "outrider.labels" . | nindent 4 }}
webhooks:
{{- include "outrider.podWebhooks" (list . "mutate") }}
# Records who answered or overrode. It also runs before the schema's checks, so a misspelt value gets its likely fix.
{{ include "outrider.webhook" (list . "resources" "/mutate/resources") }}
  rules:
    - {apiGroups: [outrider.dev], apiVersions: [v1alpha1], operations: [CREATE, UPDATE], resources: [{{ $written }}]}
  matchConditions: {{- include "outrider.notTheOperator" . | nindent 4 }}
{{ include "outrider.webhook" (list . "audit-access" "/mutate/audit-access") }}
  rules:
    - {apiGroups: [outrider.dev], apiVersions: [v1alpha1], operations: [CREATE], resources: [auditaccessreviews]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: outrider
  annotations: {{- include "outrider.webhookAnnotations" . | nindent 4 }}
  labels: {{- include "outrider.labels" . | nindent 4 }}
webhooks:
{{- include "outrider.podWebhooks" (list . "validate") }}
{{ include "outrider.webhook" (list . "updates.pods" "/validate/pods") }}
  rules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE], scope: Namespaced}
  objectSelector:
    matchExpressions:
      - {key: outrider.dev/guarded, operator: Exists}
  matchConditions:
    - name: labels-or-init-images-change
      expression: >-
        !has(object.metadata.labels) || !has(oldObject.metadata.labels) ||
        object.metadata.labels != oldObject.metadata.labels || (has(object.spec.initContainers) &&
        object.spec.initContainers[0].image != oldObject.spec.initContainers[0].image)
{{ include "outrider.webhook" (list . "resources" "/validate/resources") }}
  rules:
    - apiGroups: [outrider.dev]
      apiVersions: [v1alpha1]
      operations: [CREATE, UPDATE]
      resources: [{{ $written }}, toolapprovals/status, toolpins/status, guardreports, auditcheckpoints]
    - apiGroups: [outrider.dev]
      apiVersions: [v1alpha1]
      operations: [UPDATE]
      resources: [guardpolicies/status, clusterguardpolicies/status]
  matchConditions: {{- include "outrider.notTheOperator" . | nindent 4 }}
{{ include "outrider.webhook" (list . "workloads" "/validate/resources") }}
  rules:
    - {apiGroups: [outrider.dev], apiVersions: [v1alpha1], operations: [DELETE], resources: ["*"]}
  matchConditions:
    {{- include "outrider.notTheOperator" . | nindent 4 }}
    {{- include "outrider.aWorkload" . | nindent 4 }}
{{ include "outrider.webhook" (list . "tokens" "/validate/access") }}
  rules:
    - {apiGroups: [""], apiVersions: [v1], resources: [serviceaccounts/token], operations: [CREATE], scope: Namespaced}
  matchConditions:
    {{- include "outrider.aWorkload" . | nindent 4 }}
    - name: for-the-sidecars-audience
      expression: has(object.spec.audiences) && object.spec.audiences != null && 'outrider.dev/operator' in object.spec.audiences
{{ include "outrider.webhook" (list . "exec" "/validate/access") }}
  rules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods/exec], operations: [CONNECT], scope: Namespaced}
  matchConditions:
    {{- include "outrider.aWorkload" . | nindent 4 }}
    - name: into-the-sidecar
      expression: has(object.container) && object.container == 'outrider'
