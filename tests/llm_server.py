"""A loopback LLM server, written from the schemas of OpenAI's chat completions and of Ollama's
/v1/systemone. It answers from a function of the text."""

import json
import math
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class MockLLMServer(ThreadingHTTPServer):
    """`get_answer(text, question)` returns an answer, or an answer and a quote. `question` is the
    name of a tag, the instructions of a systemone question, or None.

    `intercept(body)` may return (status, payload) or (status, payload, headers) to send instead.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, get_answer=lambda text, question: "yes", *, intercept=None, latency=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.get_answer, self.latency = get_answer, latency
        self.intercept = intercept or (lambda body: None)
        self.requests, self.authorizations, self.request_times = [], set(), []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client that has timed out closes its connection."""

    def respond(self, path, body):
        if response := self.intercept(body):
            return response
        if path == "/v1/systemone":
            return self._decide(body)
        if path != "/v1/chat/completions":
            return 404, "404 page not found"
        schema = body.get("response_format", {}).get("json_schema", {}).get("schema", {})
        properties = schema.get("properties", {})
        if not properties or "enum" in properties.get("answer", {}):
            reply = self._answer(get_text(body), None)
        else:
            reply = {name: self._answer(get_text(body), name) for name in properties}
        return 200, build_completion(json.dumps(reply, ensure_ascii=False), body.get("logprobs"))

    def _answer(self, text, question):
        answer = self.get_answer(text, question)
        answer, quote = answer if isinstance(answer, tuple) else (answer, "")
        return {"answer": answer, "quote": quote}

    def _decide(self, body):
        if len(json.dumps(body, ensure_ascii=False).encode()) > 64 * 1024:
            return 413, {"error": "text and schema must not exceed 64 KiB"}
        questions, answers = body["questions"], {}
        option_counts = [len(question["criteria"]) for question in questions.values()]
        if len(questions) > 64 or min(option_counts) < 2 or max(option_counts) > 26:
            return 400, {"error": "invalid request"}
        for key, question in questions.items():
            options = list(question["criteria"])
            answer = self._answer(body["state"], question["instructions"])["answer"]
            choice = answer if answer in options else options[-1]
            probabilities = dict.fromkeys(options, 0.1 / (len(options) - 1)) | {choice: 0.9}
            answers[key] = {"type": "choice", "choice": choice, "probabilities": probabilities}
            answers[key]["confidence"] = 0.5
        usage = {"input_tokens": 100, "output_tokens": len(answers)}
        return 200, {"model": body["model"], "answers": answers, "usage": usage}


def get_text(body):
    """The row's text in a request of either protocol."""
    if "state" in body:
        return body["state"]
    return body["messages"][-1]["content"].partition("\n")[2].rpartition("\n")[0]


def build_token(text, probability=1.0, alternatives=None):
    def build_entry(text, probability):
        return {"token": text, "logprob": math.log(probability), "bytes": list(text.encode())}

    top = {text: probability} | (alternatives or {})
    return build_entry(text, probability) | {"top_logprobs": [build_entry(*t) for t in top.items()]}


def build_completion(content, logprobs=False, finish_reason="stop", prompt_tokens=100, **message):
    """With `logprobs`, no and yes have the probabilities 0.9 and 0.1."""
    choice = {"index": 0, "finish_reason": finish_reason, "logprobs": None}
    choice["message"] = {"role": "assistant", "content": content, **message}
    if logprobs:
        opposites = {"no": {"yes": 0.1}, "yes": {"no": 0.1}}
        pieces = re.findall(r"\w+|\W+", content)
        choice["logprobs"] = {"content": [build_token(p, 0.9, opposites.get(p)) for p in pieces]}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 10}
    return {"id": "1", "object": "chat.completion", "choices": [choice], "usage": usage}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(body)
        server.authorizations.add(self.headers["Authorization"])
        server.request_times.append(time.monotonic())
        time.sleep(server.latency)
        status, payload, *headers = server.respond(self.path, body)
        content = (payload if isinstance(payload, str) else json.dumps(payload)).encode()
        self.send_response(status)
        content_type = "text/plain" if isinstance(payload, str) else "application/json"
        for header in ({"Content-Type": content_type} | dict(*headers)).items():
            self.send_header(*header)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass
