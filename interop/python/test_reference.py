"""Our answers against the JSON Schema of MCP 2026-07-28, and the reference config against our parser."""

import json
import subprocess
from contextlib import closing

import pytest
from harness import VERSION, Callback, Json, Server, binary, new_secret, reference
from jsonschema import Draft202012Validator, ValidationError

COMMENTS = {"name": "comment.created", "arguments": {"document_id": "d1"}}
FUTURE = {"io.modelcontextprotocol/protocolVersion": "2099-01-01", "io.modelcontextprotocol/clientCapabilities": {}}


def validate(message: Json, definition: str) -> None:
    schema = json.loads(reference(f"data/mcp-{VERSION}.schema.json").read_text())
    Draft202012Validator(schema | {"$ref": f"#/$defs/{definition}"}).validate(message)


def test_the_reference_config_loads_unchanged() -> None:
    command = [binary(), "serve", "--check", "--config", str(reference("mcp-events.toml"))]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr
    assert "is valid" in checked.stdout


@pytest.mark.parametrize(("method", "definition"), [("server/discover", "Discover"), ("tools/list", "ListTools")])
def test_a_cacheable_result_fits_the_schema(server: Server, method: str, definition: str) -> None:
    response = server.call(method)
    validate(response, f"{definition}ResultResponse")
    del response["result"]["ttlMs"]
    with pytest.raises(ValidationError):
        validate(response, f"{definition}ResultResponse")


def test_tool_results_fit_the_schema_and_the_tools_own(server: Server, callback: Callback) -> None:
    assert "result" in server.call("events/subscribe", callback.subscription(new_secret()))
    event = {"name": "comment.created", "eventId": server.publish("Hi", record={"pages": 3})}
    tools = {tool["name"]: tool for tool in server.call("tools/list")["result"]["tools"]}
    for name, arguments, is_error in [
        ("recent_events", {}, False),
        ("get_event", event, False),
        ("get_event", event | {"eventId": "absent"}, True),
        ("my_subscriptions", {}, False),
    ]:
        response = server.call("tools/call", {"name": name, "arguments": arguments}, {"mcp-name": name})
        validate(response, "CallToolResultResponse")
        validate(response["result"], "CallToolResult")
        assert response["result"]["isError"] == is_error
        if not is_error:
            Draft202012Validator(tools[name]["outputSchema"]).validate(response["result"]["structuredContent"])


def test_the_results_of_the_events_methods_are_core_results(server: Server, callback: Callback) -> None:
    subscription = callback.subscription(new_secret())
    validate(server.call("events/list"), "JSONRPCResultResponse")
    validate(server.call("events/poll", COMMENTS), "JSONRPCResultResponse")
    validate(server.call("events/subscribe", subscription), "JSONRPCResultResponse")
    validate(server.call("events/unsubscribe", subscription), "JSONRPCResultResponse")


@pytest.mark.parametrize(
    ("method", "params", "definition"),
    [
        ("events/stream", COMMENTS, "JSONRPCNotification"),
        (
            "subscriptions/listen",
            {"notifications": {"eventsListChanged": True}},
            "SubscriptionsAcknowledgedNotification",
        ),
    ],
)
def test_a_stream_opens_with_a_valid_notification(server: Server, method: str, params: Json, definition: str) -> None:
    with closing(server.http.send(server.request(method, params), stream=True)) as stream:
        frame = next(line for line in stream.iter_lines() if line.startswith("data:"))
    validate(json.loads(frame.removeprefix("data:")), definition)


@pytest.mark.parametrize(
    ("method", "params", "headers", "definition"),
    [
        ("tools/list", {}, {"mcp-method": "ping"}, "HeaderMismatchError"),
        ("tools/list", {"_meta": FUTURE}, {"mcp-protocol-version": "2099-01-01"}, "UnsupportedProtocolVersionError"),
        ("events/poll", {"name": "absent"}, {}, "JSONRPCErrorResponse"),
        ("events/poll", {"name": "absent"}, {"mcp-name": "absent"}, "JSONRPCErrorResponse"),
    ],
)
def test_a_refusal_fits_the_schema(server: Server, method: str, params: Json, headers: Json, definition: str) -> None:
    validate(server.call(method, params, headers), definition)


@pytest.mark.parametrize(
    ("method", "params", "headers", "definition"),
    [
        ("no/such", {}, {}, "MethodNotFoundError"),
        ("tools/list", {"_meta": {}}, {}, "InvalidParamsError"),
        ("events/poll", {"name": "comment.created"}, {}, "InvalidParamsError"),
        ("tools/list", {}, {"authorization": "Bearer wrong"}, "InvalidRequestError"),
    ],
)
def test_a_json_rpc_error_fits_the_schema(
    server: Server, method: str, params: Json, headers: Json, definition: str
) -> None:
    response = server.call(method, params, headers)
    validate(response, "JSONRPCErrorResponse")
    validate(response["error"], definition)


def test_a_parse_error_fits_the_schema(server: Server) -> None:
    headers = {name: value for name, value in server.request("ping").headers.items() if name != "content-length"}
    response = server.http.post(server.url, headers=headers, content=b"{").json()
    validate(response, "JSONRPCErrorResponse")
    validate(response["error"], "ParseError")
