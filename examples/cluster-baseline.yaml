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
    # A model gets a placeholder, and any other host a refusal. No team's exceptHosts or Allow opens these.
    - {name: leaked-keys, credentials: {}, action: Tokenize, restoreInFiles: true}
    - {name: own-secrets, secrets: {fromPod: true}, action: Tokenize, restoreInFiles: true}
    - {name: cards, pii: {types: [CreditCard]}, action: Tokenize}
    - {name: injection, promptInjection: {}, action: Warn}
    - {name: changed-tools, toolIntegrity: {}, action: Block}
