// A stateless MCP server. WIRING=shared serves every request through one transport.
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { jwtVerify } from "jose";
import { z } from "zod";

const key = new TextEncoder().encode(process.env.TEST_SIGNING_KEY);
const notes = new Map();
const buildTextResult = (text) => ({ content: [{ type: "text", text }] });

async function connectTransport() {
  const server = new McpServer({ name: "notes", version: "1.0.0" });
  server.registerTool("remember", { inputSchema: { text: z.string() } }, ({ text }, { authInfo }) => {
    notes.set(authInfo.clientId, [...(notes.get(authInfo.clientId) ?? []), text]);
    return buildTextResult("Noted.");
  });
  server.registerTool("recall", { inputSchema: {} }, async (_, { authInfo }) => {
    await sleep(100);
    return buildTextResult((notes.get(authInfo.clientId) ?? []).join("\n"));
  });
  const transport = new StreamableHTTPServerTransport({ enableJsonResponse: true });
  await server.connect(transport);
  return transport;
}

const shared = process.env.WIRING === "shared" ? await connectTransport() : undefined;

createServer(async (request, response) => {
  const token = request.headers.authorization?.replace("Bearer ", "") ?? "";
  const login = await jwtVerify(token, key, { audience: "agent" }).catch(() => undefined);
  if (!login) return response.writeHead(401).end();
  if (request.method !== "POST") return response.writeHead(405).end();
  request.auth = { token, clientId: JSON.stringify([login.payload.tenant, login.payload.sub]) };
  await (shared ?? (await connectTransport())).handleRequest(request, response);
}).listen(Number(process.env.PORT), "127.0.0.1");
