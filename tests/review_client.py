"""Stands in for the browser of `review --serve`, over HTTP to the test's own server."""

import json
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from queue import Queue
from time import sleep
from unittest.mock import patch
from urllib.parse import urlsplit

import tellwhy as tw
from tests.asking.words import REFUND_WORDS


def get_true_answer(text):
    return int(any(word in text for word in REFUND_WORDS))


class ReviewClient:
    def __init__(self, url):
        self.url, self.port = url, urlsplit(url).port
        self.refresh()

    def request(self, method, path, body=None, **headers):
        """Returns the status and the body."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=300)
        connection.request(method, path, body, {"Content-Type": "application/json"} | headers)
        response = connection.getresponse()
        reply = response.status, response.read().decode()
        connection.close()
        return reply

    def refresh(self):
        self.state = json.loads(self.request("GET", "/state")[1])

    def encode(self, action, answers=None):
        fields = {key: self.state[key] for key in ("review", "version", "phase")}
        index = (self.state["row"] or {}).get("index")
        return json.dumps(fields | {"action": action, "answers": answers, "index": index})

    def send(self, action, answers=None):
        status, body = self.request("POST", "/action", self.encode(action, answers))
        self.state |= json.loads(body)
        return status

    def label_rows(self, count):
        """Stops early if the phase ends."""
        phase = self.state["phase"]
        for _ in range(count):
            if self.state["phase"] == phase:
                assert self.send("label", [get_true_answer(self.state["row"]["text"])]) == 200

    def wait_until_saved(self):
        while self.state["isSaving"]:
            sleep(0.1)
            self.refresh()


def complete_review(url):
    """In place of `webbrowser.open`: a few labels, a whole audit, and the button that closes."""
    client = ReviewClient(url)
    try:
        client.label_rows(5)
        client.send("audit")
        client.label_rows(1000)
    finally:
        client.send("close")


@contextmanager
def serve_in_thread(run_directory, **options):
    """Yields a client. Afterwards the review is closed, and `client.labels` is what it returned."""
    messages = Queue()

    def serve():
        try:
            messages.put(tw.review(run_directory, serve=True, port=0, **options))
        except BaseException as error:
            messages.put(error)

    def receive():
        if isinstance(message := messages.get(timeout=600), BaseException):
            raise message
        return message

    with patch("webbrowser.open", messages.put):
        threading.Thread(target=serve, daemon=True).start()
        client = ReviewClient(receive())
    try:
        yield client
    finally:
        client.send("close")
        client.labels = receive()
