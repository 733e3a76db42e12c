# Where to start with an agent that already runs: record what a strict policy would do, and change nothing.
# Then `kubectl outrider learn` prints a policy that allows what the agent really did.
apiVersion: outrider.dev/v1alpha1
kind: GuardPolicy
metadata: {name: audit-first}
spec:
  podSelector: {matchLabels: {app: new-agent}}
  mode: Audit
  egress: {defaultAction: Deny}
  guards:
    - {name: leaked-keys, credentials: {}, action: Block}
    - {name: personal-data, pii: {}, action: Mask}
    - {name: injection, promptInjection: {}, action: Block}
  tools: {defaultAction: Deny}
