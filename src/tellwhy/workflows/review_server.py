"""The loopback HTTP server of `review --serve`."""

import json
import socket
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from tellwhy.core.errors import TellwhyError, require
from tellwhy.core.progress import warn
from tellwhy.io.runs import Run
from tellwhy.report.review_page import render_shell
from tellwhy.workflows.review_controller import ReviewController, StaleRequestError
from tellwhy.workflows.review_journal import open_journal
from tellwhy.workflows.review_session import ReviewSession

DEFAULT_PORT = 8765
_HOSTNAMES = ("127.0.0.1", "localhost")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def serve_review(
    run: str | Path,
    out: str | Path | None,
    *,
    audit_size: int,
    audit: bool,
    overwrite: bool,
    port: int | None,
    browser: bool,
) -> pd.DataFrame:
    """Returns the labelled rows once the review is closed and its run is saved."""
    opened = Run.open(run)
    require(opened.kind == "ask", f"{run} is a run of {opened.kind}. Give a run of ask.")
    directory = None if out is None else Path(out).expanduser()
    with open_journal(opened, directory, overwrite) as (source, journal), _listen(port) as listener:
        controller = ReviewController(ReviewSession.from_run(source.directory), journal, audit_size)
        if audit:
            controller.start_audit()
        _serve_until_closed(controller, source.directory, listener, browser)
        controller.save()
        return controller.build_label_table()


def _serve_until_closed(
    controller: ReviewController, run_directory: Path, listener: socket.socket, browser: bool
) -> None:
    """The server has a thread of its own, so that this also works in a notebook's event loop."""
    closed = threading.Event()
    with _run_in_thread(create_app(controller, run_directory, closed), listener):
        url = f"http://{_HOSTNAMES[0]}:{listener.getsockname()[1]}/"
        print(f"Label at {url}\nCtrl-C stops the server. The same command resumes.", flush=True)
        if browser:  # a text browser would block
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        with suppress(KeyboardInterrupt):
            while not closed.wait(0.1):
                if controller.state["isSaving"]:
                    try:
                        controller.save()
                    except (TellwhyError, OSError) as error:
                        warn(str(error))  # the page shows it too


def create_app(
    controller: ReviewController, run_directory: Path, closed: threading.Event
) -> ASGIApp:
    shell = render_shell(controller.session.results)

    async def get_page(_: Request) -> Response:
        return HTMLResponse(shell.encode(errors="backslashreplace"), headers=_HEADERS)

    async def get_state(_: Request) -> Response:
        return _encode_json(controller.state)

    def get_report(_: Request) -> Response:
        directories = (controller.journal.directory, run_directory)
        for path in (directory / "report.html" for directory in directories):
            if path.is_file():
                return HTMLResponse(path.read_bytes(), headers=_HEADERS)
        return PlainTextResponse("report.html is missing. `tellwhy report` writes it again.", 404)

    async def post_action(request: Request) -> Response:
        try:
            body = await request.json()
            require(isinstance(body, dict), "The request's body must be a JSON object.")
        except (ValueError, TellwhyError) as error:
            return _encode_json({"error": str(error)}, 400)
        if body.get("action") == "close" and body.get("review") == controller.review_id:
            closed.set()
            return _encode_json(controller.state)
        try:
            return _encode_json(await run_in_threadpool(controller.handle, body))
        except StaleRequestError as error:
            return _encode_json(controller.state | {"error": str(error)}, 409)
        except TellwhyError as error:
            return _encode_json({"error": str(error)}, 400)
        except OSError as error:
            message = f"Nothing was recorded: {controller.journal.directory}: {error.strerror}."
            return _encode_json({"error": message}, 507)

    app = Starlette(
        routes=[
            Route("/", get_page),
            Route("/state", get_state),
            Route("/report", get_report),
            Route("/action", post_action, methods=["POST"]),
        ]
    )

    async def check_request(scope: Scope, receive: Receive, send: Send) -> None:
        is_allowed = _is_same_origin(Headers(scope=scope), scope["method"])
        refusal = PlainTextResponse("Only this server's own page may use it.", 403)
        await (app if is_allowed else refusal)(scope, receive, send)

    return check_request


def _is_same_origin(headers: Headers, method: str) -> bool:
    """The Host check stops DNS rebinding. The others stop requests from other sites' pages."""
    host = headers.get("host", "")
    hostname, _, port = host.partition(":")  # any port, since ssh -L may forward another one
    is_navigation = method == "GET" and headers.get("sec-fetch-dest") == "document"
    return (
        hostname in _HOSTNAMES
        and (port.isdecimal() or not port)
        and headers.get("origin", f"http://{host}") == f"http://{host}"
        and (is_navigation or headers.get("sec-fetch-site", "none") in ("same-origin", "none"))
        # A form cannot send JSON, and another site's script would need a preflight.
        and (method != "POST" or headers.get("content-type", "").startswith("application/json"))
    )


def _encode_json(content: Any, status: int = 200) -> Response:
    return Response(json.dumps(content), status, _HEADERS, "application/json")


def _listen(port: int | None) -> socket.socket:
    require(port is None or 0 <= port < 2**16, f"--port must be from 0 to 65535, not {port}.")
    try:
        return socket.create_server((_HOSTNAMES[0], DEFAULT_PORT if port is None else port))
    except OSError as error:
        require(port is None, f"Cannot listen on --port {port}: {error.strerror}.")
        return socket.create_server((_HOSTNAMES[0], 0))


@contextmanager
def _run_in_thread(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    config = uvicorn.Config(
        app, interface="asgi3", lifespan="off", ws="none", log_config=None, access_log=False
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
