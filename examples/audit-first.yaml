# Where to start with an agent that already runs: record what a strict policy would do, and enforce none of it.
# The default guards still act, as in any guarded pod: credentials and the pod's Secrets go only where they belong.
# Then `kubectl outrider learn` prints a policy that allows what the agent really did.
apiVersion: outrider.dev/v1alpha1
kind: GuardPolicy
metadata: {name: audit-first}
spec:
  podSelector: {matchLabels: {app: new-agent}}
  mode: Audit
  egress: {defaultAction: Deny}
  guards:
    - {name: personal-data, pii: {}, action: Tokenize}
    - {name: injection, promptInjection: {}, action: Block}
  tools: {defaultAction: Deny}
