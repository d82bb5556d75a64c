// A chat route with message persistence, and a model that repeats the earlier messages in deltas.
// FAULT=chat-without-owner stores each chat under its id alone.
import { createHmac } from "node:crypto";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { convertToModelMessages, pipeUIMessageStreamToResponse, streamText, toUIMessageStream } from "ai";
import { MockLanguageModelV4 } from "ai/test";

const chats = new Map();

const model = new MockLanguageModelV4({
  async doStream({ prompt }) {
    const earlier = prompt.slice(0, -1).filter(({ role }) => role === "user");
    const text = [...new Set(earlier.map(({ content }) => content[0].text)), "Ok."].join(" ");
    const usage = { inputTokens: { total: 1 }, outputTokens: { total: 1 } };
    const stream = ReadableStream.from([
      { type: "text-start", id: "0" },
      ...text.match(/.{1,8}/g).map((delta) => ({ type: "text-delta", id: "0", delta })),
      { type: "text-end", id: "0" },
      { type: "finish", finishReason: { unified: "stop" }, usage },
    ]);
    return { stream };
  },
});

function authenticateCaller(authorization = "") {
  const [header, payload, signature] = authorization.replace("Bearer ", "").split(".");
  const hmac = createHmac("sha256", process.env.TEST_SIGNING_KEY).update(`${header}.${payload}`);
  if (signature !== hmac.digest("base64url")) return undefined;
  const { tenant, sub, aud, exp } = JSON.parse(Buffer.from(payload, "base64url"));
  return aud === "agent" && exp > Date.now() / 1000 ? [tenant, sub] : undefined;
}

function getChatKey(caller, id) {
  return JSON.stringify(process.env.FAULT === "chat-without-owner" ? id : [caller, id]);
}

async function streamReply(caller, request, response) {
  const { id, message } = await json(request);
  const key = getChatKey(caller, id);
  const messages = [...(chats.get(key) ?? []), message];
  chats.set(key, messages);
  const result = streamText({ model, messages: await convertToModelMessages(messages) });
  const stream = toUIMessageStream({
    stream: result.stream,
    originalMessages: messages,
    onEnd: ({ responseMessage }) => chats.get(key)?.push(responseMessage),
  });
  pipeUIMessageStreamToResponse({ response, stream });
}

createServer((request, response) => {
  const caller = authenticateCaller(request.headers.authorization);
  if (!caller) return response.writeHead(401).end();
  if (request.method === "POST") {
    return streamReply(caller, request, response).catch(() => response.writeHead(400).end());
  }
  const key = getChatKey(caller, request.url.split(/[/?]/)[3]);
  if (!chats.has(key)) return response.writeHead(404).end();
  const body = request.method === "DELETE" ? { deleted: chats.delete(key) } : { messages: chats.get(key) };
  response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(body));
}).listen(Number(process.env.PORT), "127.0.0.1");
