{{- /* A value that no sidecar could start with must fail the release, and not each new pod. */}}
{{- $given := .Values.sidecar.settings }}
{{- range .Values.sidecar.sizes }}{{ $given = or $given .settings }}{{ end }}
{{- if $given }}
{{- $presets := include "outrider.sidecarVariables" . | fromJson }}
{{- $hook := "helm.sh/hook: pre-install,pre-upgrade\nhelm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed" }}
apiVersion: v1
kind: Secret
metadata:
  name: outrider-check-settings
  namespace: {{ .Release.Namespace }}
  annotations: {{- $hook | nindent 4 }}
data:
  {{- range $index, $size := keys $presets | sortAlpha }}
  {{- range $name, $value := get $presets $size }}
  {{ printf "%d.%s" $index $name | quote }}: {{ b64enc $value | quote }}
  {{- end }}
  {{- end }}
---
apiVersion: v1
kind: Pod
metadata:
  name: outrider-check-settings
  namespace: {{ .Release.Namespace }}
  annotations: {{- $hook | nindent 4 }}
    helm.sh/hook-weight: "1"
    helm.sh/hook-output-log-policy: hook-failed
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext: {{- include "outrider.podSecurityContext" . | nindent 4 }}
  {{- range $field, $value := pick .Values.operator "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
  {{- if $value }}
  {{ $field }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  volumes:
    - {name: state, emptyDir: {}}
  containers:
    {{- range $index, $size := keys $presets | sortAlpha }}
    - name: size-{{ $index }}
      image: {{ include "outrider.image" (list $ $.Values.sidecar.image) | quote }}
      imagePullPolicy: {{ $.Values.sidecar.image.pullPolicy }}
      args: [check-settings]
      env:
        - {name: OUTRIDER_STATE_DIR, value: /state/{{ $index }}}
        {{- range $name, $value := get $presets $size }}
        {{- if $value }}
        - name: {{ $name | quote }}
          valueFrom: {secretKeyRef: {name: outrider-check-settings, key: {{ printf "%d.%s" $index $name | quote }}}}
        {{- end }}
        {{- end }}
      volumeMounts:
        - {name: state, mountPath: /state}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {cpu: 500m, memory: 128Mi}
      securityContext: {{- include "outrider.securityContext" $ | nindent 8 }}
    {{- end }}
{{- end }}
