operator:
  image:
    repository: outrider-operator
    # Empty: the chart's appVersion.
    tag: ""
    pullPolicy: IfNotPresent
  imagePullSecrets: []
  # Every replica serves webhooks and sidecars. One of them, the leader, writes statuses.
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 256Mi}
  # error, warn, info or debug.
  logLevel: info
  # How often each replica replaces its serving certificate. The root stays.
  certificateRotationSeconds: 28800
  # More variables, such as HTTPS_PROXY for registries, or OTEL_*.
  env: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

sidecar:
  image:
    repository: outrider
    tag: ""
    pullPolicy: IfNotPresent
  # Added to each guarded pod. They must exist in its namespace.
  imagePullSecrets: []
  # A pod picks another preset with the annotation outrider.dev/size.
  size: medium
  # The sidecar fits its limits to these. A preset may also have `settings`, which beat those below.
  sizes:
    small:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {cpu: 100m, memory: 64Mi}
    medium:
      requests: {cpu: 25m, memory: 32Mi}
      limits: {cpu: 500m, memory: 128Mi}
    large:
      requests: {cpu: 250m, memory: 64Mi}
      limits: {cpu: "2", memory: 256Mi}
  # More roots to trust for upstreams, as PEM text: --set-file sidecar.upstreamCA=FILE. A whole bundle fits.
  upstreamCA: ""
  # The sidecar's settings: limits, an upstream proxy, audit sinks. `outrider sidecar --help` lists them.
  # Pods get them when they are created. Those that can hold a credential stay out of pods' specs. For example:
  #   OUTRIDER_UPSTREAM_PROXY: http://proxy.corp.example:3128
  settings: {}

# The node agent: a DaemonSet that captures pods under Pod Security `baseline` or `restricted`. It runs the sidecar's
# image as root with NET_ADMIN and mounts the kubelet's pods, so the release's namespace must allow `privileged`.
nodeCapture:
  enabled: false
  # The kubelet's --root-dir.
  kubeletDir: /var/lib/kubelet
  # Landlock keeps the node agent from the Secrets of the node's pods. False: on a kernel without it, run and warn.
  requireLandlock: true
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 64Mi}
  # It must run on every node where such pods do.
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  priorityClassName: ""

cluster:
  domain: cluster.local
  # The Service and pod ranges. Empty: those of the cluster's ServiceCIDR objects and nodes.
  ranges: []
  # The Pod Security level that the API server enforces in a namespace with no label: privileged, baseline or
  # restricted. No API shows it; `helm test` says when it needs setting.
  defaultPodSecurity: privileged
  # GKE Autopilot, which refuses NET_ADMIN unless the cluster allows it. Admission then says what to do.
  autopilot: false

admission:
  # Folders of the node that a guarded pod may mount, with what is below them.
  allowedHostPaths: []
  timeoutSeconds: 10

approvals:
  # How long a call waits for an answer, and an answer for its call.
  ttlSeconds: 900
  maxPendingPerPod: 16
  # Announces each new approval to chat, as JSON with a `text` field. The Secret is in the operator's namespace.
  webhook:
    secretName: ""
    key: url
  # RBAC subjects who may approve calls and accept tool pins in every namespace, such as
  # {kind: Group, name: sre}. For one namespace, bind the ClusterRole outrider-approver there.
  approvers: []

policies:
  # The memory that all of a namespace's policies may take, as a sidecar would hold them.
  maxMebibytesPerNamespace: 32

pins:
  maxPerNamespace: 2000

audit:
  # Keeps records after their pod is gone, for `kubectl outrider audit`.
  archive:
    enabled: true
    # s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX, for this cluster alone. Empty: a volume.
    url: ""
    # The volume's class. Empty: the default one, if the cluster has one. `helm template`, and so Argo CD, can't see it.
    storageClass: ""
    # The volume's size. In a volume or a bucket, records take at most four fifths of it.
    size: 10Gi
    retentionDays: 30
    # Findings, approvals and changes of policy last this long, and are the last to go for lack of room.
    findingsRetentionDays: 365
    # For a bucket: the provider's usual variables, such as AWS_REGION, and a Secret with more of them.
    env: {}
    secretName: ""
    # For a workload identity in place of keys.
    serviceAccountAnnotations: {}
    podLabels: {}
    resources:
      requests: {cpu: 25m, memory: 64Mi}
      limits: {memory: 512Mi}
  # How long checkpoints are kept after their pod's last one.
  checkpointRetentionHours: 720
  # Of how many pods that are gone a namespace keeps them. The oldest go first, within the hour.
  maxCheckpointsPerNamespace: 10000

wasm:
  # Where oci:// modules may come from, each as HOST, *.DOMAIN or HOST/PATH. Empty: anywhere.
  allowedRegistries: []
  # Registries that speak HTTP without TLS, as HOST:PORT.
  plainHttpRegistries: []
  # More roots to trust for registries, as PEM text.
  registryCA: ""
  maxModuleBytes: 8388608

otlp:
  # An OTLP/HTTP collector for the spans of the operator and of each sidecar, such as http://collector.monitoring:4318.
  endpoint: ""

monitoring:
  # A PodMonitor for the sidecars of every namespace, and one for the operator. Needs the Prometheus Operator.
  podMonitor: false
  interval: 30s
  # A PrometheusRule with files/alerts.yaml. Needs the Prometheus Operator.
  alerts: false
  # Labels on those objects, for a Prometheus that selects by label, such as {release: kube-prometheus-stack}.
  labels: {}
  dashboards:
    # ConfigMaps for Grafana's dashboard sidecar.
    enabled: false
    # The data source of the traces dashboard: tempo or jaeger.
    traces: tempo
    # Empty: the release's.
    namespace: ""
    labels: {grafana_dashboard: "1"}
