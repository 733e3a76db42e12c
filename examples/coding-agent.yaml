# Claude Code, Codex, Gemini CLI or opencode on a checkout in /workspace. It edits, looks around and runs the tests
# unasked, can't touch key files, and asks for anything else. It fetches packages, and publishes none.
apiVersion: outrider.dev/v1alpha1
kind: GuardPolicy
metadata: {name: coding-agent}
spec:
  podSelector: {matchLabels: {app: coding-agent}}
  egress:
    defaultAction: Deny
    rules:
      - {name: model, hosts: [api.anthropic.com, api.openai.com, generativelanguage.googleapis.com], action: Allow}
      - name: packages
        hosts: [pypi.org, files.pythonhosted.org, registry.npmjs.org]
        methods: [GET, HEAD]
        action: Allow
      - {name: code, hosts: [github.com], action: Allow, dataBudget: {bytes: 50Mi, per: 1h}}
      - {name: pushes, hosts: [github.com], git: {refs: ["refs/*"]}, action: Ask}
  guards:
    # The agent can copy one of its Secrets into a file, yet the model sees only a placeholder.
    - {name: own-secrets, secrets: {fromPod: true}, action: Tokenize, restoreInFiles: true}
    - {name: leaked-keys, credentials: {}, action: Tokenize, restoreInFiles: true}
    - {name: injection, promptInjection: {}, action: Warn}
  tools:
    workingDirectory: /workspace
    defaultAction: Ask
    # Asks, whatever the rules allow, where only a file or a page gave a URL to send to or a path to delete.
    provenance: {action: Ask}
    rules:
      - {name: workspace, operations: [Read, Write], paths: ["/workspace/**"], action: Allow}
      - {name: keys, paths: ["**/*.pem", "**/.env", "**/.env.*", "**/.ssh/**", "**/id_rsa", "**/run/secrets/**"], action: Deny}
      # git runs what its own folder names.
      - {name: git-internals, operations: [Write, Delete], paths: ["**/.git/**"], action: Ask}
      - name: looking
        commands: [cd, pwd, ls, tree, find, stat, file, du, cat, head, tail, nl, wc, sed, grep, rg, sort, uniq, cut, tr, diff,
                   jq, echo, printf, which, test, "[", "true", timeout, git status, git diff, git log, git show, git blame,
                   git grep, git ls-files, git rev-parse, git branch, git --no-pager diff, git --no-pager log,
                   git --no-pager show, git --no-pager status, git --no-pager blame, git --no-pager grep, git --no-pager branch,
                   git -C * status, git -C * diff, git -C * log, git -C * show, git -C * blame, git -C * grep,
                   git -C * ls-files, git -C * rev-parse, git -C * branch]
        operations: [Read]    # so not `sed -i` or `find -delete`
        paths: ["/workspace/**"]
        action: Allow
      # Tests run code that the agent wrote, and `make` any further target. Only egress rules and guards bind that.
      - name: tests
        commands: [make test, npm test, npm run test, pytest, python -m pytest, python3 -m pytest, .venv/bin/pytest,
                   cargo test, go test]
        paths: ["/workspace/**"]
        action: Allow
      # Codex hands a patch to this program, and the patch's files are judged by themselves.
      - {name: patches, commands: [apply_patch], action: Allow}
      # The calls of a subagent are judged like any.
      - name: bookkeeping
        tools: [TodoWrite, TodoRead, TaskCreate, TaskUpdate, TaskGet, TaskList, TaskOutput, BashOutput, ToolSearch, Skill, Task,
                Agent, AskUserQuestion, EnterPlanMode, ExitPlanMode, update_plan, wait, write_todos, update_topic, question]
        action: Allow
      # Codex waits for a slow command by typing nothing into it.
      - {name: waiting, tools: [write_stdin], operations: [Read], action: Allow}
