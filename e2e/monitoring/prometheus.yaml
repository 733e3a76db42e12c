# What the chart's PodMonitors do, for a Prometheus with no operator.
global: {scrape_interval: 5s, scrape_timeout: 5s, evaluation_interval: 15s}
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: outrider-sidecars
    kubernetes_sd_configs:
      - role: pod
        selectors: [{role: pod, label: outrider.dev/guarded, field: status.phase=Running}]
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: outrider-admin, action: keep}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
  - job_name: outrider-operator
    kubernetes_sd_configs:
      - role: pod
        selectors: [{role: pod, label: "app.kubernetes.io/name=outrider,app.kubernetes.io/component=operator"}]
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics, action: keep}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
