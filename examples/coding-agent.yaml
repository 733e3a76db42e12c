# An agent that edits a checkout in /workspace. It fetches packages but publishes none, and a person approves a push.
apiVersion: outrider.dev/v1alpha1
kind: GuardPolicy
metadata: {name: coding-agent}
spec:
  podSelector: {matchLabels: {app: coding-agent}}
  egress:
    defaultAction: Deny
    rules:
      - {name: model, hosts: [api.openai.com], action: Allow}
      - name: packages
        hosts: [pypi.org, files.pythonhosted.org, registry.npmjs.org]
        methods: [GET, HEAD]
        action: Allow
      - {name: code, hosts: [github.com], action: Allow, dataBudget: {bytes: 50Mi, per: 1h}}
      - {name: pushes, hosts: [github.com], methods: [POST], paths: ["/**/git-receive-pack"], action: Ask}
  guards:
    # The agent can copy one of its Secrets into a file, yet the model sees only a placeholder.
    - {name: own-secrets, secrets: {fromPod: true}, action: Tokenize, restoreInTools: [write_file, edit_file]}
    - {name: leaked-keys, credentials: {}, action: Mask}
    - {name: injection, promptInjection: {}, action: Warn}
  tools:
    workingDirectory: /workspace
    defaultAction: Ask
    rules:
      - {name: workspace, operations: [Read, Write], paths: ["/workspace/**"], action: Allow}
      - {name: keys, paths: ["**/*.pem", "**/.env", "**/.ssh/**"], action: Deny}
      - name: builds
        tools: [run_command]
        arguments: [{name: command, values: [make, make test, git status, git diff]}]
        action: Allow
