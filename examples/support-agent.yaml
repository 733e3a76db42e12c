# A support agent on a framework such as LangGraph, the OpenAI Agents SDK or Pydantic AI. It reads customer records
# through MCP, keeps its conversations and notes in the team's stores, and writes mail.
# Models get placeholders for the customer's details. Tools, stores and mail get the real values.
apiVersion: outrider.dev/v1alpha1
kind: GuardPolicy
metadata: {name: support-agent}
spec:
  podSelector: {matchLabels: {app: support-agent}}
  egress:
    defaultAction: Deny
    rules:
      - {name: model, hosts: [api.anthropic.com, api.openai.com], action: Allow, rateLimit: {requests: 600, per: 1m}}
      # By default the OpenAI Agents SDK uploads each tool's arguments and result, with the real values in them.
      - {name: traces, hosts: [api.openai.com], paths: ["/v1/traces/**"], action: Deny}
      - {name: tools, hosts: ["*.tools.svc.cluster.local"], action: Allow}
      # Not scanned: a checkpoint holds whatever a customer typed, and is judged when a model is to read it.
      - {name: database, hosts: [db.corp.example], ports: [5432], action: Allow, inspect: HostOnly}
      - {name: cache, hosts: [cache.corp.example], ports: [6379], action: Allow, inspect: HostOnly}
      - {name: mail, hosts: [mail.corp.example], ports: [25], action: Allow}
  guards:
    # All that is sent to a model, on any host. Its replies and tool calls get the real values back.
    # A name, street or birth date is known by its field in a record: one that a customer only types in a sentence passes.
    # Embeddings must be asked for as text: give LangChain's OpenAIEmbeddings check_embedding_ctx_length=False.
    - name: customer-data
      pii: {types: [Email, Phone, CreditCard, Iban, Ssn, PersonName, StreetAddress, BirthDate]}
      phases: [Prompt]
      action: Tokenize
    - {name: leaked-keys, credentials: {}, action: Tokenize, restoreInFiles: true}
    # In tickets, records and other results.
    - {name: injection, promptInjection: {}, action: Block}
    # In what the customer types. The team's own system prompt is not judged.
    - {name: jailbreaks, promptInjection: {}, phases: [UserMessage], action: Block}
    - {name: changed-tools, toolIntegrity: {}, action: Block}
  tools:
    defaultAction: Deny
    rules:
      # The tools in the agent's own code. Frameworks add theirs for handoffs (transfer_to_billing) and structured
      # output (final_result, or the name of your class). A call that goes on to an MCP server in another pod is judged
      # again there, and needs one of the rules below.
      - {name: own-tools, tools: ["*"], hosts: [localhost], action: Allow}
      - {name: look-up, operations: [Read], action: Allow}
      - {name: notes-and-mail, tools: ["save_*", "send_*"], action: Allow}
      - {name: refunds, tools: [issue_refund], action: Ask}
      - {name: destructive, operations: [Delete, Execute], action: Deny}
    # Mail waits for a person if only a ticket's text gave its address. Customers write the fields of notes, too.
    provenance: {action: Ask, trustedTargets: ["*@corp.example", "*.corp.example"], untrustedTools: ["*_notes"]}
  # The pod's variable holds a placeholder. Only the sidecar mounts this Secret.
  brokeredCredentials:
    - {env: ANTHROPIC_API_KEY, secretKeyRef: {name: anthropic, key: api-key}, hosts: [api.anthropic.com]}
