# Prometheus rules. Series need the labels `namespace` and `pod`, as the chart's PodMonitors give them.
groups:
  - name: outrider
    rules:
      - alert: OutriderOperatorDown
        expr: absent(outrider_operator_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Outrider operator is leading
          description: Running agents keep their last policy. With no replica up, new guarded pods are refused.
      - alert: OutriderAuditFailing
        expr: count by (namespace) (outrider_audit_healthy == 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} sidecars in {{ $labels.namespace }} cannot write audit records"
          description: They deny traffic, unless a cluster policy says otherwise. Their logs name the cause.
      - alert: OutriderArchiveFailing
        expr: max(outrider_operator_archive_healthy) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Audit records are not reaching the archive
          description: Sidecars keep them meanwhile, but a pod that ends takes its own along. See the archive's log.
      - alert: OutriderPolicyNotReady
        expr: max(outrider_operator_policies{ready="false"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} policies cannot be put in force"
          description: See `kubectl get guardpolicies,clusterguardpolicies -A`. The status names the field or module.
      - alert: OutriderRolloutStuck
        expr: max(outrider_operator_pods{state="stale"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pods do not run their newest policy"
          description: See `kubectl outrider status -A`.
      - alert: OutriderSidecarsDisconnected
        expr: count by (namespace) (outrider_operator_connected == 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} sidecars in {{ $labels.namespace }} cannot reach the operator"
          description: They get no policy change or lockdown, and deny calls that need approval.
      - alert: OutriderManyBlocks
        expr: sum by (namespace, pod) (increase(outrider_decisions_total{verdict="Block"}[10m])) > 20
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} is being blocked again and again"
          description: It is misbehaving, or its policy is too tight. Run `kubectl outrider explain` on a decision.
      - alert: OutriderGuardFailedOpen
        # The second part catches the first failure, which makes the series.
        expr: >-
          sum by (namespace) (
            increase(outrider_unscanned_total{reason="guardFailedOpen"}[10m]) > 0
            or (outrider_unscanned_total{reason="guardFailedOpen"} > 0
              unless outrider_unscanned_total{reason="guardFailedOpen"} offset 10m))
        labels: {severity: warning}
        annotations:
          summary: Traffic in {{ $labels.namespace }} passed a guard that failed
          description: The guard has `failureMode` Open. The audit records name it.
      - alert: OutriderSlow
        expr: histogram_quantile(0.99, sum by (namespace, le) (rate(outrider_added_latency_seconds_bucket[5m]))) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Inspection in {{ $labels.namespace }} adds more than 100 ms at p99
          description: Look for CPU throttling of the sidecar, or a slow WASM guard.
      - alert: OutriderApprovalsWaiting
        expr: max(outrider_operator_approvals_pending) > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} tool calls wait for approval"
          description: See `kubectl outrider approvals -A`.
      - alert: OutriderOverrideActive
        expr: max(outrider_operator_overrides_active) > 0
        labels: {severity: info}
        annotations:
          summary: An override has put pods in Audit or Lockdown
          description: See `kubectl get guardoverrides,clusterguardoverrides -A`.
