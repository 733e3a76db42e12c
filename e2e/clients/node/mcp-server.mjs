// A server on the official TypeScript SDK with all that the conformance suite asks for. It prints each tool that it
// runs. `/mcp` has sessions; `/stateless` takes a lone request. Usage: mcp-server.mjs PORT
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import * as types from "@modelcontextprotocol/sdk/types.js";

const port = Number(process.argv[2]);
const PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==";
const WAV = "UklGRiYAAABXQVZFZm10IBAAAAABAAEAQB8AAAB9AAACABAAZGF0YQIAAAA=";

const text = (text) => ({ type: "text", text });
const image = { type: "image", data: PNG, mimeType: "image/png" };
const resource = (uri) => ({ type: "resource", resource: { uri, mimeType: "text/plain", text: "Some content." } });
const titled = (...values) => values.map((value) => ({ const: value, title: `The ${value}` }));
const options = { type: "string", enum: ["option1", "option2", "option3"] };

async function elicit(call, message, properties) {
  const params = { message, requestedSchema: { type: "object", properties } };
  const answer = await call.sendRequest({ method: "elicitation/create", params }, types.ElicitResultSchema);
  return [text(`Elicitation completed: action=${answer.action}, content=${JSON.stringify(answer.content)}`)];
}

async function notify(call, method, notifications) {
  for (const params of notifications) await call.sendNotification({ method, params });
  return [text("Done.")];
}

const tools = {
  echo: (args) => [text(args.text ?? "")],
  delete_file: () => [text("deleted")],
  test_simple_text: () => [text("This is a simple text response for testing.")],
  test_image_content: () => [image],
  test_audio_content: () => [{ type: "audio", data: WAV, mimeType: "audio/wav" }],
  test_embedded_resource: () => [resource("test://embedded-resource")],
  test_multiple_content_types: () => [text("Three kinds:"), image, resource("test://mixed-content-resource")],
  test_error_handling: () => [text("This tool always fails.")],
  test_tool_with_logging: (_, call) =>
    notify(call, "notifications/message", ["started", "working", "done"].map((data) => ({ level: "info", data }))),
  test_tool_with_progress: (_, call) => {
    const steps = [0, 50, 100].map((progress) => ({ progressToken: call._meta.progressToken, progress, total: 100 }));
    return notify(call, "notifications/progress", steps);
  },
  test_sampling: async (args, call) => {
    const params = { messages: [{ role: "user", content: text(args.prompt) }], maxTokens: 100 };
    const answer = await call.sendRequest({ method: "sampling/createMessage", params }, types.CreateMessageResultSchema);
    return [text(`LLM response: ${answer.content.text}`)];
  },
  test_elicitation: (args, call) => elicit(call, args.message, { username: { type: "string" }, email: { type: "string" } }),
  test_elicitation_sep1034_defaults: (_, call) =>
    elicit(call, "Check these details.", {
      name: { type: "string", default: "John Doe" },
      age: { type: "integer", default: 30 },
      score: { type: "number", default: 95.5 },
      status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
      verified: { type: "boolean", default: true },
    }),
  test_elicitation_sep1330_enums: (_, call) =>
    elicit(call, "Choose.", {
      untitledSingle: options,
      titledSingle: { type: "string", oneOf: titled("value1", "value2", "value3") },
      legacyEnum: { type: "string", enum: ["opt1", "opt2", "opt3"], enumNames: ["One", "Two", "Three"] },
      untitledMulti: { type: "array", items: options },
      titledMulti: { type: "array", items: { anyOf: titled("value1", "value2", "value3") } },
    }),
};

const prompts = {
  test_simple_prompt: () => [text("This is a simple prompt for testing.")],
  test_prompt_with_arguments: (args) => [text(`Prompt with arguments: arg1='${args.arg1}', arg2='${args.arg2}'`)],
  test_prompt_with_embedded_resource: (args) => [resource(args.resourceUri), text("That was the resource.")],
  test_prompt_with_image: () => [image, text("That was the image.")],
};

const listed = (things, more) => Object.keys(things).map((name) => ({ name, description: `The ${name} case.`, ...more }));

const handlers = {
  ListTools: () => ({ tools: listed(tools, { inputSchema: { type: "object" } }) }),
  CallTool: async ({ params }, call) => {
    const content = await tools[params.name](params.arguments ?? {}, call);
    console.log("ran", params.name);
    return { content, isError: params.name === "test_error_handling" };
  },
  ListPrompts: () => ({ prompts: listed(prompts) }),
  GetPrompt: ({ params }) => ({
    messages: prompts[params.name](params.arguments).map((content) => ({ role: "user", content })),
  }),
  ListResources: () => ({ resources: [{ uri: "test://static-text", name: "text", description: "Some text." }] }),
  ReadResource: ({ params: { uri } }) => ({
    contents: [
      uri.endsWith("binary") ? { uri, mimeType: "image/png", blob: PNG } : { uri, mimeType: "text/plain", text: `At ${uri}` },
    ],
  }),
  Subscribe: () => ({}),
  Unsubscribe: () => ({}),
  Complete: () => ({ completion: { values: ["paris", "park"], hasMore: false } }),
};

const sessions = new Map();

async function newTransport(stateless) {
  const capabilities = { tools: {}, prompts: {}, resources: { subscribe: true }, logging: {}, completions: {} };
  const server = new Server({ name: "typescript-sdk", version: "1.0" }, { capabilities });
  for (const [name, handler] of Object.entries(handlers)) server.setRequestHandler(types[`${name}RequestSchema`], handler);
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: stateless ? undefined : randomUUID,
    onsessioninitialized: (id) => sessions.set(id, transport),
    enableJsonResponse: stateless,
    enableDnsRebindingProtection: true,
    allowedHosts: [`localhost:${port}`, `127.0.0.1:${port}`],
  });
  await server.connect(transport);
  return transport;
}

createServer(async (request, response) => {
  const transport = sessions.get(request.headers["mcp-session-id"]) ?? (await newTransport(request.url === "/stateless"));
  await transport.handleRequest(request, response);
}).listen(port, "127.0.0.1");
