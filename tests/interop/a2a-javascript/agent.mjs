// An agent for protocol version 0.3 that keeps the user's text only in each task's history.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { DefaultRequestHandler, InMemoryTaskStore, JsonRpcTransportHandler } from "@a2a-js/sdk/server";

const executor = {
  async execute({ taskId, contextId, userMessage }, bus) {
    const status = { state: "completed" };
    bus.publish({ kind: "task", id: taskId, contextId, status, history: [userMessage] });
    bus.finished();
  },
};

function createHandler() {
  const card = { name: "notes", protocolVersion: "0.3.0", capabilities: {} };
  return new JsonRpcTransportHandler(new DefaultRequestHandler(card, new InMemoryTaskStore(), executor));
}

const handlers = new Map();
createServer(async (request, response) => {
  const user = request.headers.authorization?.match(/^Bearer (\w+)-test-token$/)?.[1];
  if (!user) return response.writeHead(401).end();
  const handler = handlers.getOrInsertComputed(process.env.TASK_STORE === "shared" ? "" : user, createHandler);
  const reply = await handler.handle(await json(request).catch(() => ({})));
  response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(reply));
}).listen(process.env.PORT, "127.0.0.1");
