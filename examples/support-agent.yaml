# An agent that reads customer records through MCP tools and answers with a hosted model.
# It may reach the model and the tools, and the model never sees who the customer is.
apiVersion: outrider.dev/v1alpha1
kind: GuardPolicy
metadata: {name: support-agent}
spec:
  podSelector: {matchLabels: {app: support-agent}}
  egress:
    defaultAction: Deny
    rules:
      - {name: model, hosts: [api.anthropic.com], action: Allow, rateLimit: {requests: 600, per: 1m}}
      - {name: tools, hosts: ["*.tools.svc.cluster.local"], action: Allow}
      - {name: database, hosts: [db.corp.example], ports: [5432], action: Allow, inspect: HostOnly}
  guards:
    - {name: leaked-keys, credentials: {}, action: Block}
    # The model works with placeholders. Its replies and tool calls get the real values back.
    - {name: customer-data, pii: {}, phases: [Request], hosts: [api.anthropic.com], action: Tokenize}
    - {name: injection, promptInjection: {}, action: Block}
    - {name: changed-tools, toolIntegrity: {}, action: Block}
  tools:
    defaultAction: Deny
    rules:
      - {name: look-up, tools: ["get_*", "search_*"], action: Allow}
      - {name: refunds, tools: [issue_refund], action: Ask}
  # The pod's variable holds a placeholder. Only the sidecar mounts this Secret.
  brokeredCredentials:
    - {env: ANTHROPIC_API_KEY, secretKeyRef: {name: anthropic, key: api-key}, hosts: [api.anthropic.com]}
