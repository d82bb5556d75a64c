// Mastra's server, with a login. MAP_USERS adds the mapping that isolates users.
import { serve } from "@hono/node-server";
import { Agent } from "@mastra/core/agent";
import { Mastra } from "@mastra/core/mastra";
import { MastraServer } from "@mastra/hono";
import { LibSQLStore } from "@mastra/libsql";
import { Memory } from "@mastra/memory";
import { Hono } from "hono";

const { MAP_USERS, MODEL_URL, PORT } = process.env;

const assistant = new Agent({
  id: "assistant",
  name: "Assistant",
  instructions: "Help.",
  model: { id: "local/echo", url: `${MODEL_URL}/v1`, apiKey: "unused" },
  memory: new Memory(),
});
const mastra = new Mastra({
  agents: { assistant },
  storage: new LibSQLStore({ id: "main", url: "file:mastra.db" }),
  logger: false,
  server: {
    auth: {
      public: ["/api/openapi.json"],
      authenticateToken: async (token) =>
        token.startsWith("test-token-") ? { id: token.slice("test-token-".length) } : null,
      authorizeUser: () => true,
      mapUserToResourceId: MAP_USERS ? (user) => user.id : undefined,
    },
  },
});

const app = new Hono();
await new MastraServer({ app, mastra, openapiPath: "/openapi.json" }).init();
serve({ fetch: app.fetch, hostname: "127.0.0.1", port: Number(PORT) });
