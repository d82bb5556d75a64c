"""An OpenAI-compatible model that repeats its prompt. Usage: echo_model.py PORT"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ModelHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = [turn["content"] for turn in request["messages"] if turn["role"] != "assistant"]
        message = {"role": "assistant", "content": " ".join(map(str, prompt))}
        is_stream = request.get("stream")
        choice = {"index": 0, "delta" if is_stream else "message": message, "finish_reason": "stop"}
        body = json.dumps({"id": "echo", "created": 0, "model": "echo", "choices": [choice]})
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.end_headers()
        self.wfile.write((f"data: {body}\n\ndata: [DONE]\n\n" if is_stream else body).encode())


ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), ModelHandler).serve_forever()
