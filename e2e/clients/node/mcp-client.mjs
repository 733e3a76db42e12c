// Runs one session of the official TypeScript MCP client, 1.x or 2.x. See `clients.programs.mcp_session`.
import { text } from "node:stream/consumers";

const METHODS = {
  "tools/list": "listTools",
  "tools/call": "callTool",
  "resources/read": "readResource",
  "prompts/get": "getPrompt",
};
const { flavour, server, steps } = JSON.parse(await text(process.stdin));
const modules =
  flavour === "1"
    ? ["index", "sse", "stdio", "streamableHttp"].map((name) => `@modelcontextprotocol/sdk/client/${name}.js`)
    : ["@modelcontextprotocol/client", "@modelcontextprotocol/client/stdio"];
const sdk = Object.assign({}, ...(await Promise.all(modules.map((name) => import(name)))));

function transport() {
  if (Array.isArray(server)) return new sdk.StdioClientTransport({ command: server[0], args: server.slice(1) });
  const Transport = server.includes("/sse") ? sdk.SSEClientTransport : sdk.StreamableHTTPClientTransport;
  return new Transport(new URL(server));
}

const options = flavour === "2026" ? { versionNegotiation: { mode: { pin: "2026-07-28" } } } : {};
const client = new sdk.Client({ name: "test", version: "1.0" }, options);
await client.connect(transport());
const outcomes = [];
for (const [method, params] of steps) {
  try {
    outcomes.push(await client[METHODS[method]](params));
  } catch (error) {
    if (typeof error.code !== "number") throw error;
    outcomes.push({ error: { code: error.code, message: error.message } });
  }
}
console.log(JSON.stringify(outcomes));
await client.close();
