{{- if (.Values.nodeCapture).enabled }}
{{- $values := .Values.nodeCapture }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: outrider-node-agent
  namespace: {{ .Release.Namespace }}
  labels: {{- include "outrider.labels" . | nindent 4 }}
spec:
  # Running pods don't need it, so many nodes can go at once.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  selector:
    matchLabels: {app.kubernetes.io/name: outrider, app.kubernetes.io/component: node-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: outrider, app.kubernetes.io/component: node-agent}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        # The kubelet's folders are root's.
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
      {{- with $values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with .Values.operator.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector: {{- toYaml $values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml $values.tolerations | nindent 8 }}
      containers:
        - name: node-agent
          image: {{ include "outrider.image" (list . .Values.sidecar.image) | quote }}
          imagePullPolicy: {{ .Values.sidecar.image.pullPolicy }}
          args:
            - node-agent
            - --pods-dir=/pods
            - --node-address=$(NODE_ADDRESS)
            {{- if not $values.requireLandlock }}
            - --allow-no-landlock
            {{- end }}
          env:
            - name: NODE_ADDRESS
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
          resources: {{- toYaml $values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # Without propagation, this would keep other pods' volumes mounted after the kubelet has let them go.
            - {name: pods, mountPath: /pods, readOnly: true, mountPropagation: HostToContainer}
      volumes:
        - name: pods
          hostPath: {path: {{ printf "%s/pods" (trimSuffix "/" $values.kubeletDir) | quote }}, type: Directory}
---
{{- /* The node agent serves whoever listens in this volume. A pod with the label has been through the webhooks. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: outrider-node-agent
  labels: {{- include "outrider.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    objectSelector:
      matchExpressions:
        - {key: outrider.dev/guarded, operator: DoesNotExist}
  validations:
    - expression: "!has(object.spec.volumes) || object.spec.volumes.all(volume, volume.name != 'outrider-state')"
      message: >-
        only a guarded pod may have a volume named outrider-state. Rename it; for a copy of a guarded pod, keep the
        labels (kubectl debug: --keep-labels)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: outrider-node-agent
  labels: {{- include "outrider.labels" . | nindent 4 }}
spec:
  policyName: outrider-node-agent
  validationActions: [Deny]
{{- end }}
