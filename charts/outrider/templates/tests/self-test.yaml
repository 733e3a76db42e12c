{{- $hook := "helm.sh/hook: test\nhelm.sh/hook-delete-policy: before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: outrider-test
  namespace: {{ .Release.Namespace }}
  annotations: {{- $hook | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: outrider-test
  namespace: {{ .Release.Namespace }}
  annotations: {{- $hook | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  - {apiGroups: [outrider.dev], resources: [guardpolicies], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: outrider-test
  namespace: {{ .Release.Namespace }}
  annotations: {{- $hook | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: outrider-test}
subjects:
  - {kind: ServiceAccount, name: outrider-test, namespace: {{ .Release.Namespace | quote }}}
---
# Dry runs through the API server: a labelled pod gets the sidecar, a sound policy passes and a misspelt one does not.
apiVersion: v1
kind: Pod
metadata:
  name: outrider-test
  namespace: {{ .Release.Namespace }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-weight: "1"
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  serviceAccountName: outrider-test
  securityContext: {{- include "outrider.podSecurityContext" . | nindent 4 }}
  {{- with .Values.operator.imagePullSecrets }}
  imagePullSecrets: {{- toYaml . | nindent 4 }}
  {{- end }}
  containers:
    - name: test
      image: {{ include "outrider.image" (list . .Values.operator.image) | quote }}
      imagePullPolicy: {{ .Values.operator.image.pullPolicy }}
      args: [self-test]
      resources: {{- toYaml .Values.operator.resources | nindent 8 }}
      securityContext: {{- include "outrider.securityContext" . | nindent 8 }}
