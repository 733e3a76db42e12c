# Part of the built-in `view`. Approvals are left out, since they show a call's arguments.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: outrider-viewer
  labels:
    {{- include "outrider.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [outrider.dev]
    resources:
      - guardpolicies
      - clusterguardpolicies
      - guardoverrides
      - clusterguardoverrides
      - guardreports
      - toolpins
      - auditcheckpoints
    verbs: [get, list, watch]
---
# Part of the built-in `admin`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: outrider-policy-editor
  labels:
    {{- include "outrider.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [outrider.dev]
    resources: [guardpolicies, guardoverrides]
    verbs: [get, list, watch, create, update, patch, delete]
---
# Part of no built-in role: who may approve is always a choice.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: outrider-approver
  labels: {{- include "outrider.labels" . | nindent 4 }}
rules:
  - apiGroups: [outrider.dev]
    resources: [toolapprovals, toolpins]
    verbs: [get, list, watch, update, patch]
---
# Like a SelfSubjectAccessReview, it gives nobody a right that they lack, and is never stored.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: outrider-audit-access
  labels: {{- include "outrider.labels" . | nindent 4 }}
rules:
  - {apiGroups: [outrider.dev], resources: [auditaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: outrider-audit-access
  labels: {{- include "outrider.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: outrider-audit-access}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
{{- with .Values.approvals.approvers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: outrider-approver
  labels: {{- include "outrider.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: outrider-approver}
subjects: {{- toYaml . | nindent 2 }}
{{- end }}
