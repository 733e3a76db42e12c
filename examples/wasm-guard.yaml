# A WebAssembly guard that ships with Outrider. Your own would be oci://REFERENCE or configmap://NAME/KEY.
apiVersion: outrider.dev/v1alpha1
kind: GuardPolicy
metadata: {name: code-names}
spec:
  podSelector: {matchLabels: {app: research-agent}}
  guards:
    - name: code-names
      wasm:
        module: builtin://replace-text
        config: {replace: [{find: Project Falcon, with: "[project]"}]}
      phases: [Request]
      action: Mask
