"""The manual's lines for tracing, between an OpenTelemetry SDK in the app and another in the receiver."""

import json
from collections.abc import Iterator
from pathlib import Path

import psycopg
import pytest
from harness import ADMIN_TOKEN, Callback, Json, Post, Server, new_key, new_secret, serving
from manual import blocks_in
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

BY_HTTP, BY_SQL, RECEIVE = blocks_in("python", "docs/tracing.md")


class Service:
    """A process's own SDK, which keeps the spans that have ended."""

    def __init__(self) -> None:
        provider, self.exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = provider.get_tracer("test")


def receive(post: Post) -> tuple[Json, ReadableSpan]:
    receiver, bodies = Service(), list[bytes]()
    exec(RECEIVE, {"tracer": receiver.tracer, "headers": post.headers, "body": post.body, "handle": bodies.append})
    [span], [body] = receiver.exporter.get_finished_spans(), bodies
    return json.loads(body), span


@pytest.fixture
def server(tmp_path: Path, callback: Callback, database: str) -> Iterator[Server]:
    key = new_key()
    settings = f'store = "{database}"\nsecret_key = "{key}"\ndelivery.retry = ["50ms"]'
    with serving(tmp_path, callback, settings=settings) as server:
        assert "result" in server.call("events/subscribe", callback.subscription(new_secret()))
        callback.next()
        yield server


@pytest.mark.parametrize("lines", [BY_HTTP, BY_SQL], ids=["http", "sql"])
def test_the_receivers_span_is_a_child_of_the_apps_and_a_root_if_the_app_has_none(
    server: Server, callback: Callback, database: str, lines: str
) -> None:
    def publish(text: str) -> None:
        with psycopg.connect(database) as db:
            names = {"http": server.http, "token": ADMIN_TOKEN, "db": db, "data": {"document_id": "d1", "text": text}}
            exec(lines.replace("http://127.0.0.1:8081", server.admin_url), names)

    app = Service()
    callback.statuses.append(503)
    with app.tracer.start_as_current_span("add comment"):
        publish("traced")
    [published] = app.exporter.get_finished_spans()
    for attempt in (callback.next(), callback.next()):
        event, span = receive(attempt)
        assert event["data"]["text"] == "traced"
        assert span.context.trace_id == published.context.trace_id
        assert span.parent and span.parent.is_remote and span.parent.span_id == published.context.span_id
    [explained] = server.admin(f"/v1/explanations/{event['eventId']}").json()["events"]
    assert explained["traceparent"].startswith(f"00-{published.context.trace_id:032x}-")

    publish("untraced")
    event, span = receive(callback.next())
    assert (event["data"]["text"], span.parent) == ("untraced", None)
