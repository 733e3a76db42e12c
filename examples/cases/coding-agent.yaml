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
  - name: nor through git
    call: {tool: Bash, arguments: '{"command": "git blame -n .env"}'}
    expect: {verdict: Block, rule: keys}
  - name: nor from a commit
    call: {tool: Bash, arguments: {command: "git show --pretty HEAD:.env"}}
    expect: {verdict: Block, rule: keys}
  - name: nor among other files
    call: {tool: read_many_files, arguments: {paths: ["{.env,README.md}"]}}
    expect: {verdict: Block, rule: keys}
  - name: may leave key files out of a diff
    call: {tool: Bash, arguments: {command: "git -C /workspace diff -- . ':!*.pem'"}}
    expect: {verdict: Allow}
  - name: and out of a search
    call: {tool: Bash, arguments: {command: "find . -not '(' -name .env -o -name '*.pem' ')' -name '*env*.py'"}}
    expect: {verdict: Allow}
  - name: but can't read one that it only seems to leave out
    call: {tool: Bash, arguments: {command: "find . -name .env -prune -exec cat {} +"}}
    expect: {verdict: Block, rule: keys}
  - name: can't patch a key file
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
