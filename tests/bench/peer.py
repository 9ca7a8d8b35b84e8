"""Stands in for a peer's program: llama.cpp's server if it is given `--port`, or else `worker.py`.

It prints its arguments, and then how many pictures each question has, to the engine's log.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PROMPT_TOKENS = 777


def log(line):
    sys.stderr.write(f"{line}\n")
    sys.stderr.flush()


class Server(ThreadingHTTPServer):
    request_queue_size = 32


class Chat(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        log(f"pictures {sum(part['type'] == 'image_url' for part in body['messages'][0]['content'])}")
        self.do_GET()
        usage = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": body["max_tokens"]}
        chunk = {"choices": [{"delta": {"content": "x"}}], "usage": usage}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode() * body["max_tokens"])

    def log_message(self, *_):
        pass


log(" ".join(sys.argv[1:]))
if "--port" in sys.argv:
    Server(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])), Chat).serve_forever()
print("{}", flush=True)
for job in map(json.loads, sys.stdin):
    log(f"pictures {sum(Path(path).is_file() for path in job['paths'])}")
    timing = {"first_token": 5, "last_token": 6, "prompt_tokens": PROMPT_TOKENS}
    print(json.dumps(timing | {"answer_tokens": job["answer_tokens"]}), flush=True)
