apiVersion: v1
kind: ServiceAccount
metadata:
  name: outrider-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "outrider.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: outrider-operator
  labels: {{- include "outrider.labels" . | nindent 4 }}
rules:
  - apiGroups: [outrider.dev]
    resources: [guardpolicies, clusterguardpolicies, guardoverrides, clusterguardoverrides]
    verbs: [list, watch]
  - apiGroups: [outrider.dev]
    resources:
      - guardpolicies/status
      - clusterguardpolicies/status
      - guardoverrides/status
      - clusterguardoverrides/status
      - toolapprovals/status
      - toolpins/status
    verbs: [patch]
  - apiGroups: [outrider.dev]
    resources: [toolapprovals]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [outrider.dev]
    resources: [toolpins]
    verbs: [get, list, watch, create]
  - apiGroups: [outrider.dev]
    resources: [guardreports]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [outrider.dev]
    resources: [auditcheckpoints]
    verbs: [get, list, create, update, delete]
  - apiGroups: [""]
    resources: [pods, namespaces]
    verbs: [get, list, watch]
  # To fit the sidecar to a namespace's limits, and to recognise gVisor.
  - apiGroups: [""]
    resources: [limitranges, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  # For configmap:// modules.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # For the pods' ranges, and to see where GKE's metadata server runs.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services]
    resourceNames: [kubernetes]
    verbs: [get]
  {{- if not .Values.cluster.ranges }}
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list]
  {{- end }}
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # To publish its root certificate.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [outrider]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: outrider-operator
  labels: {{- include "outrider.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: outrider-operator}
subjects:
  - {kind: ServiceAccount, name: outrider-operator, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: outrider-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "outrider.labels" . | nindent 4 }}
rules:
  # Its root certificate, and the pull Secrets of modules. It can read no Secret of another namespace.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create]
  # Its copies of pulled modules.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, create, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [outrider-operator]
    verbs: [get, patch, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: outrider-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "outrider.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: outrider-operator}
subjects:
  - {kind: ServiceAccount, name: outrider-operator, namespace: {{ .Release.Namespace | quote }}}
