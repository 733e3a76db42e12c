# A platform team's floor for production namespaces. A team's own policy can add to it, and never loosen it.
apiVersion: outrider.dev/v1alpha1
kind: ClusterGuardPolicy
metadata: {name: baseline}
spec:
  namespaceSelector: {matchLabels: {environment: production}}
  egress:
    rules:
      - {name: drop-boxes, hosts: [pastebin.com, webhook.site, "*.ngrok-free.app"], action: Deny}
  guards:
    - {name: leaked-keys, credentials: {}, action: Block}
    - {name: cards, pii: {types: [CreditCard]}, action: Mask}
    - {name: injection, promptInjection: {}, action: Warn}
    - {name: changed-tools, toolIntegrity: {}, action: Block}
