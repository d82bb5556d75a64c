// One isolated notes API over HTTP/1.1, WebSocket and Socket.IO on PORT, and HTTP/2 on HTTP2_PORT.
import { createServer } from "node:http";
import { createServer as createHttp2Server } from "node:http2";
import { text } from "node:stream/consumers";
import { Server } from "socket.io";
import { WebSocketServer } from "ws";

const notes = new Map();

function handleMessage({ authorization }, { user, note }) {
  if (!authorization || authorization.split("/")[1] !== user) return { error: "forbidden" };
  const ownNotes = notes.getOrInsert(authorization, []);
  if (note) ownNotes.push(note);
  return { done: true, notes: note ? [] : ownNotes };
}

async function handleRequest(request, response) {
  const reply = handleMessage(request.headers, JSON.parse((await text(request)) || "{}"));
  response.writeHead(reply.error ? 403 : 200, { "content-type": "application/json" });
  response.end(JSON.stringify(reply));
}

const server = createServer(handleRequest);
new Server(server, { destroyUpgrade: false }).on("connection", (socket) => {
  socket.on("notes", (message, acknowledge) => acknowledge(handleMessage(socket.handshake.headers, message)));
});
const webSockets = new WebSocketServer({ noServer: true });
server.on("upgrade", (request, stream, head) => {
  if (!request.url.startsWith("/notes")) return;
  webSockets.handleUpgrade(request, stream, head, (socket) => {
    socket.on("message", (data) => socket.send(JSON.stringify(handleMessage(request.headers, JSON.parse(data)))));
  });
});
createHttp2Server(handleRequest).listen(process.env.HTTP2_PORT, "127.0.0.1", () => {
  server.listen(process.env.PORT, "127.0.0.1");
});
