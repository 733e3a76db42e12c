{{- if include "outrider.hasArchive" . }}
{{- $archive := include "outrider.archive" . | fromJson }}
{{- $selector := "app.kubernetes.io/name: outrider\napp.kubernetes.io/component: archive" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: outrider-archive
  namespace: {{ .Release.Namespace }}
  labels: {{- include "outrider.labels" . | nindent 4 }}
  annotations: {{ include "outrider.strings" $archive.serviceAccountAnnotations }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: outrider-archive
  namespace: {{ .Release.Namespace }}
  labels: {{- include "outrider.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [outrider-ca], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: outrider-archive
  namespace: {{ .Release.Namespace }}
  labels: {{- include "outrider.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: outrider-archive}
subjects:
  - {kind: ServiceAccount, name: outrider-archive, namespace: {{ .Release.Namespace | quote }}}
---
# Anyone may reach the archive through the API server. It answers only to a ticket, which needs `get pods/log`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: outrider-archive-search
  namespace: {{ .Release.Namespace }}
  labels: {{- include "outrider.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["https:outrider-archive:https"], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: outrider-archive-search
  namespace: {{ .Release.Namespace }}
  labels: {{- include "outrider.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: outrider-archive-search}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
{{- if not $archive.url }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: outrider-archive
  namespace: {{ .Release.Namespace }}
  labels: {{- include "outrider.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $archive.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests: {storage: {{ $archive.size | quote }}}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: outrider-archive
  namespace: {{ .Release.Namespace }}
  labels: {{- include "outrider.labels" . | nindent 4 }}
spec:
  # A store has one writer. Sidecars keep their records while it is replaced.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge ($selector | fromYaml) (include "outrider.strings" $archive.podLabels | fromJson) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: outrider-archive
      enableServiceLinks: false
      securityContext: {{- include "outrider.podSecurityContext" . | nindent 8 }}
        {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        {{- end }}
      {{- range $field, $value := pick .Values.operator "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      containers:
        - name: archive
          image: {{ include "outrider.image" (list . .Values.operator.image) | quote }}
          imagePullPolicy: {{ .Values.operator.image.pullPolicy }}
          args:
            - archive
            - --size={{ $archive.size }}
            - --retention-days={{ $archive.retentionDays | int }}
            - --findings-retention-days={{ $archive.findingsRetentionDays | int }}
          env:
            - name: OUTRIDER_POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: OUTRIDER_LOG
              value: {{ .Values.operator.logLevel }}
            - name: OUTRIDER_ARCHIVE_URL
              value: {{ $archive.url | default "file:///var/lib/outrider" | quote }}
            {{- range $name, $value := include "outrider.strings" $archive.env | fromJson }}
            - name: {{ $name | quote }}
              value: {{ $value | quote }}
            {{- end }}
          {{- with $archive.secretName }}
          envFrom:
            - secretRef: {name: {{ . | quote }}}
          {{- end }}
          ports:
            - {name: https, containerPort: 8443}
          readinessProbe:
            tcpSocket: {port: https}
            periodSeconds: 2
          resources: {{- toYaml $archive.resources | nindent 12 }}
          securityContext: {{- include "outrider.securityContext" . | nindent 12 }}
          {{- if not $archive.url }}
          volumeMounts:
            - {name: records, mountPath: /var/lib/outrider}
      volumes:
        - name: records
          persistentVolumeClaim: {claimName: outrider-archive}
          {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: outrider-archive
  namespace: {{ .Release.Namespace }}
  labels: {{- include "outrider.labels" . | nindent 4 }}
spec:
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: https, port: 8443, targetPort: https}
{{- end }}
