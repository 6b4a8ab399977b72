"""A helpdesk for many organisations, on FastAPI and PostgreSQL, with an MCP server behind the gateway.

Usage: DATABASE_URL=postgres://... ADMIN_URL=http://127.0.0.1:8081 ADMIN_TOKEN=... python app.py [PORT]

It believes the headers that name a caller, so only the gateway and your own sign-in proxy may reach it.
"""

import os
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any
from urllib.parse import quote, unquote

import httpx2
import psycopg
import uvicorn
from fastapi import FastAPI, HTTPException, Request
from mcp.server.mcpserver import Context, MCPServer
from psycopg.rows import class_row
from psycopg.types.json import Json

DATABASE_URL = os.environ["DATABASE_URL"]
GITHUB_CONNECTIONS = os.environ["ADMIN_URL"] + "/v1/sources/github/connections"
SCHEMA = """
CREATE TABLE IF NOT EXISTS tickets (
    org_id text, number int, title text NOT NULL, author text NOT NULL,
    PRIMARY KEY (org_id, number),
    UNIQUE (org_id, title) DEFERRABLE INITIALLY DEFERRED
)"""


@dataclass
class Draft:
    title: str


@dataclass
class Ticket:
    org_id: str
    number: int
    title: str
    author: str


def caller(headers: Mapping[str, str] | None) -> tuple[str, str]:
    """The organisation and the person."""
    if not headers or "x-forwarded-tenant" not in headers:
        raise HTTPException(403, "you belong to no organisation")
    return unquote(headers["x-forwarded-tenant"]), unquote(headers["x-forwarded-user"])


def create(org_id: str, author: str, title: str) -> Ticket:
    """The ticket and its event commit together, or neither does."""
    with psycopg.connect(DATABASE_URL) as db:
        db.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [org_id])
        [(number,)] = db.execute("SELECT count(*) + 1 FROM tickets WHERE org_id = %s", [org_id])
        ticket = Ticket(org_id, number, title, author)
        db.execute("INSERT INTO tickets VALUES (%(org_id)s, %(number)s, %(title)s, %(author)s)", asdict(ticket))
        # Each organisation has its own ticket 1, and those are different events.
        db.execute("SELECT mcp_events.publish('ticket.opened', %s, %s)", [Json(asdict(ticket)), f"ticket-{number}"])
    return ticket


tools = MCPServer("helpdesk")


@tools.tool()
def open_ticket(title: str, ctx: Context) -> Ticket:
    """Opens a ticket in your organisation."""
    return create(*caller(ctx.headers), title)


@tools.tool()
def list_tickets(ctx: Context) -> list[Ticket]:
    """Lists your organisation's tickets."""
    org_id, _ = caller(ctx.headers)
    with psycopg.connect(DATABASE_URL, row_factory=class_row(Ticket)) as db:
        return db.execute("SELECT * FROM tickets WHERE org_id = %s ORDER BY number", [org_id]).fetchall()


app = FastAPI(lifespan=lambda _: tools.session_manager.run())


@app.post("/tickets", status_code=201)
def post_ticket(draft: Draft, request: Request) -> Ticket:
    try:
        return create(*caller(request.headers), draft.title)
    except psycopg.errors.UniqueViolation:
        raise HTTPException(409, "there is a ticket with that title already") from None


admin = httpx2.Client(headers={"Authorization": f"Bearer {os.environ['ADMIN_TOKEN']}"}, trust_env=False)


@app.post("/github", status_code=201)
def connect_github(request: Request) -> Any:
    """Returns the URL and the secret for the organisation to paste into GitHub. The secret is shown only this once."""
    org_id, _ = caller(request.headers)
    return admin.post(GITHUB_CONNECTIONS, json={"tenant": org_id}).raise_for_status().json()


@app.get("/github")
def list_github(request: Request) -> Any:
    org_id, _ = caller(request.headers)
    return admin.get(GITHUB_CONNECTIONS, params={"tenant": org_id, "limit": 1000}).raise_for_status().json()["items"]


@app.delete("/github/{connection_id}", status_code=204)
def disconnect_github(connection_id: str, request: Request) -> None:
    org_id, _ = caller(request.headers)
    # With `tenant`, another organisation's connection is not found.
    reply = admin.delete(f"{GITHUB_CONNECTIONS}/{quote(connection_id, safe='')}", params={"tenant": org_id})
    if reply.status_code == 404:
        raise HTTPException(404, "your organisation has no such connection")
    reply.raise_for_status()


app.mount("/", tools.streamable_http_app(stateless_http=True))

if __name__ == "__main__":
    with psycopg.connect(DATABASE_URL) as setup:
        setup.execute(SCHEMA)
    uvicorn.run(app, port=int(sys.argv[1]) if sys.argv[1:] else 3000)
