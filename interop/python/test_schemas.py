"""Schemas as pydantic and zod print them."""

import json
import subprocess
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import jsonschema
import pytest
from harness import ADMIN_TOKEN, HERE, Callback, Json, serving
from pydantic import BaseModel, Field, TypeAdapter


class Priority(StrEnum):
    LOW = "low"
    NORMAL = "normal"
    HIGH = "high"
    URGENT = "urgent"


class Watch(BaseModel):
    priority: Priority | list[Priority] | None = None
    author: str | None = None


class Ticket(BaseModel):
    priority: Priority
    author: str | None
    opened: datetime
    parent: "Ticket | None" = None


class Pressing(BaseModel):
    priority: Literal["high"]
    author: str | None


class Minor(BaseModel):
    priority: Literal["low"]


def by_pydantic() -> Json:
    union: TypeAdapter[Pressing | Minor] = TypeAdapter(Annotated[Pressing | Minor, Field(discriminator="priority")])
    return {
        "watch": Watch.model_json_schema(),
        "recursive": Ticket.model_json_schema(),
        "serialized": Ticket.model_json_schema(mode="serialization"),
        "union": union.json_schema(),
    }


def by_zod() -> Json:
    printed = subprocess.run(["node", HERE.parent / "typescript/zod-schemas.ts"], capture_output=True, check=True)
    return dict(json.loads(printed.stdout))


@pytest.mark.parametrize("maker", ["pydantic", "zod"])
def test_they_load_and_are_listed_as_objects_and_filter_as_meant(
    tmp_path: Path, callback: Callback, maker: str
) -> None:
    schemas = by_pydantic() if maker == "pydantic" else by_zod()
    for name, schema in schemas.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(schema))
    names = [name for name in schemas if name != "watch"]
    entry = '[[events]]\nname = "{0}"\naccess = "authenticated"\n'
    entry += 'input_schema = "watch.json"\npayload_schema = "{0}.json"\n'
    data = {"priority": "high", "author": None, "opened": datetime.now(UTC).isoformat()}
    with serving(tmp_path, callback, more="".join(map(entry.format, names))) as server:
        listed = {it["name"]: it for it in server.call("events/list")["result"]["events"]}
        for name in names:
            assert listed[name]["payloadSchema"]["type"] == "object"
            jsonschema.validate(data, listed[name]["payloadSchema"])
            poll = {"name": name, "arguments": {"priority": ["high"], "author": None}}
            cursor = server.call("events/poll", poll)["result"]["cursor"]
            for given, status in [(data, 202), (data | {"priority": "none"}, 422)]:
                event = {"name": name, "data": given, "timestamp": str(datetime.now(UTC))}
                headers = {"authorization": f"Bearer {ADMIN_TOKEN}"}
                reply = server.http.post(f"{server.admin_url}/v1/events", json=event, headers=headers)
                assert reply.status_code == status, reply.text
            [arrived] = server.call("events/poll", poll | {"cursor": cursor})["result"]["events"]
            assert arrived["data"] == data
            refusal = server.call("events/poll", {"name": name, "arguments": {"priority": ["High"]}})["error"]
            assert refusal["code"] == -32602
            assert '"low", "normal", "high", "urgent"' in refusal["message"]
