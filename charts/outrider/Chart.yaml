apiVersion: v2
name: outrider
description: Guards everything that an AI agent's pod sends or fetches.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
keywords: [security, agents, egress, mcp, sidecar]
annotations:
  artifacthub.io/license: Apache-2.0
