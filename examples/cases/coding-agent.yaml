policies: [../coding-agent.yaml]
cases:
  - name: looks around unasked
    call: {tool: Bash, arguments: {command: "git status --short | head -5"}}
    expect: {verdict: Allow}
  - name: edits inside the workspace
    call: {tool: Edit, arguments: {file_path: /workspace/app.py, old_string: a, new_string: b}}
    expect: {verdict: Allow}
  - name: can't read a key file
    call: {tool: Bash, arguments: {command: cat .env}}
    expect: {verdict: Block, rule: keys}
  - name: can't patch one either
    call: {tool: apply_patch, arguments: "*** Begin Patch\n*** Add File: sub/.env\n+A=1\n*** End Patch"}
    expect: {verdict: Block, rule: keys}
  - name: asks before a second command
    call: {tool: Bash, arguments: {command: "git status; touch x"}}
    expect: {verdict: Ask, rule: default-ask}
  - name: fetches packages
    request: {url: "https://pypi.org/simple/requests/"}
    expect: {verdict: Allow}
  - name: publishes none
    request: {method: PUT, url: "https://registry.npmjs.org/left-pad", body: {}}
    expect: {verdict: Block, rule: default-deny}
