{{- $variables := include "outrider.sidecarVariables" . -}}
apiVersion: v1
kind: Secret
metadata:
  name: outrider-sidecar-settings
  namespace: {{ .Release.Namespace }}
  labels: {{- include "outrider.labels" . | nindent 4 }}
data:
  variables.json: {{ b64enc $variables }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: outrider-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "outrider.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "outrider.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "outrider.selectorLabels" . | nindent 8 }}
      annotations:
        # A change of the Secret or the ConfigMap must restart the operator.
        checksum/roots: {{ print .Values.wasm.registryCA .Values.sidecar.upstreamCA | sha256sum | quote }}
        checksum/sidecar-settings: {{ sha256sum $variables | quote }}
        # AKS then gives the operator the API server's own name, which sidecars must know.
        kubernetes.azure.com/set-kube-service-host-fqdn: "true"
        {{- with .Values.operator.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: outrider-operator
      enableServiceLinks: false
      securityContext: {{- include "outrider.podSecurityContext" . | nindent 8 }}
      {{- with .Values.operator.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with .Values.operator.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.operator.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.operator.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "outrider.selectorLabels" . | nindent 14 }}
      containers:
        - name: operator
          image: {{ include "outrider.image" (list . .Values.operator.image) | quote }}
          imagePullPolicy: {{ .Values.operator.image.pullPolicy }}
          args: [run]
          env:
            - name: OUTRIDER_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: OUTRIDER_POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: OUTRIDER_LOG
              value: {{ .Values.operator.logLevel }}
            - name: OUTRIDER_SETTINGS
              value: {{ include "outrider.settings" . | quote }}
            - name: OUTRIDER_SIDECAR_VARIABLES
              valueFrom: {secretKeyRef: {name: outrider-sidecar-settings, key: variables.json}}
            - name: OUTRIDER_MAX_MODULE_BYTES
              value: {{ toJson .Values.wasm.maxModuleBytes | quote }}
            {{- with .Values.wasm.allowedRegistries }}
            - name: OUTRIDER_ALLOWED_REGISTRIES
              value: {{ join "," . | quote }}
            {{- end }}
            {{- with .Values.wasm.plainHttpRegistries }}
            - name: OUTRIDER_PLAIN_HTTP_REGISTRIES
              value: {{ join "," . | quote }}
            {{- end }}
            {{- if .Values.wasm.registryCA }}
            - name: OUTRIDER_REGISTRY_CA
              value: /etc/outrider/registry-ca.pem
            {{- end }}
            {{- if .Values.sidecar.upstreamCA }}
            - name: OUTRIDER_SIDECAR_UPSTREAM_CA
              value: /etc/outrider/upstream-ca.pem
            {{- end }}
            {{- with .Values.approvals.webhook }}
            {{- if .secretName }}
            - name: OUTRIDER_APPROVAL_WEBHOOK
              valueFrom: {secretKeyRef: {name: {{ .secretName | quote }}, key: {{ .key | quote }}}}
            {{- end }}
            {{- end }}
            {{- $env := include "outrider.strings" .Values.operator.env | fromJson }}
            {{- with .Values.otlp.endpoint }}{{ $env = merge $env (dict "OTEL_EXPORTER_OTLP_ENDPOINT" .) }}{{ end }}
            {{- range $name, $value := $env }}
            - name: {{ $name | quote }}
              value: {{ $value | quote }}
            {{- end }}
          ports:
            - {name: webhooks, containerPort: 9443}
            - {name: sidecars, containerPort: 8443}
            - {name: metrics, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 5
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{- toYaml .Values.operator.resources | nindent 12 }}
          securityContext: {{- include "outrider.securityContext" . | nindent 12 }}
          volumeMounts:
            - {name: roots, mountPath: /etc/outrider, readOnly: true}
      volumes:
        - name: roots
          configMap: {name: outrider-roots}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: outrider-roots
  namespace: {{ .Release.Namespace }}
  labels: {{- include "outrider.labels" . | nindent 4 }}
data:
  registry-ca.pem: {{ .Values.wasm.registryCA | quote }}
  upstream-ca.pem: {{ .Values.sidecar.upstreamCA | quote }}
---
apiVersion: v1
kind: Service
metadata:
  name: outrider-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "outrider.labels" . | nindent 4 }}
spec:
  selector: {{- include "outrider.selectorLabels" . | nindent 4 }}
  ports:
    - {name: webhooks, port: 443, targetPort: webhooks}
    - {name: sidecars, port: 8443, targetPort: sidecars}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: outrider-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "outrider.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "outrider.selectorLabels" . | nindent 6 }}
