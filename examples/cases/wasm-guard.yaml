policies: [../wasm-guard.yaml]
cases:
  - name: the code name is replaced
    request: {url: "https://example.com/notes", body: Project Falcon ships in May.}
    expect: {verdict: Rewrite, rule: code-names}
  - name: other text is left
    request: {url: "https://example.com/notes", body: The launch is in May.}
    expect: {verdict: Allow}
