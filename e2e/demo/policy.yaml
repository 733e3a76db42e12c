apiVersion: outrider.dev/v1alpha1
kind: GuardPolicy
metadata: {name: demo}
spec:
  egress:
    defaultAction: Deny
    rules:
      - {name: model, hosts: [api.anthropic.com], action: Allow}
      - {name: api, hosts: [api.upstream.svc.cluster.local], action: Allow}
  guards:
    - {name: leaked-keys, credentials: {}, action: Tokenize, restoreInFiles: true}
    - {name: customer-data, pii: {types: [CreditCard, Phone]}, phases: [Response], action: Mask}
    - {name: injection, promptInjection: {}, action: Block}
    - name: codenames
      wasm:
        module: builtin://replace-text
        config: {replace: [{find: Project Falcon, with: "[project]"}]}
      phases: [Request]
      action: Mask
  tools:
    provenance: {action: Deny}
