policies: [../audit-first.yaml]
cases:
  - name: a request is recorded, and passes
    request: {url: "https://example.com/"}
    expect: {verdict: Warn, rule: default-deny}
  - name: so does a call
    call: {tool: delete_file, arguments: {path: /tmp/a}}
    expect: {verdict: Warn, rule: default-deny}
