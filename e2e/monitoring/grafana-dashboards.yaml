apiVersion: 1
providers:
  - {name: outrider, type: file, options: {path: /dashboards}}
