{{/* Templates rather than crds/, which Helm never upgrades. Each carries helm.sh/resource-policy: keep. */}}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
---
{{ $.Files.Get $path }}
{{- end }}
