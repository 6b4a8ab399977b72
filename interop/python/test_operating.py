"""The guides to running a server, pasted as a reader would: OAuth, production, erasing and backups."""

import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from harness import ADMIN_TOKEN, Callback, Json, Server, eventually, new_key, new_secret, site
from manual import Reader, blocks, blocks_in, ready_line
from standardwebhooks import Webhook

BACKUPS, ERASING, OAUTH, PRODUCTION = (f"docs/{page}.md" for page in ("backups", "erasing", "oauth", "production"))
SERVE = "mcp-events serve"
PUBLIC_URL = "https://events.example.com"
SECRET = new_secret()


@dataclass
class Issuer:
    url: str
    key: ec.EllipticCurvePrivateKey

    def token(self, user: str, tenant: str, **claims: object) -> str:
        usual = {"iss": self.url, "aud": f"{PUBLIC_URL}/mcp", "exp": int(time.time()) + 600, "scope": "events:read"}
        return jwt.encode(usual | {"sub": user, "org_id": tenant} | claims, self.key, "ES256", {"kid": "1"})


@pytest.fixture
def issuer(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Issuer]:
    folder, key = tmp_path_factory.mktemp("issuer"), ec.generate_private_key(ec.SECP256R1())
    jwk = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "1", "alg": "ES256"}
    (folder / "keys").write_text(json.dumps({"keys": [jwk]}))
    (folder / ".well-known").mkdir()
    with site(folder) as url:
        (folder / ".well-known/openid-configuration").write_text(json.dumps({"issuer": url, "jwks_uri": f"{url}/keys"}))
        yield Issuer(url, key)


def console(page: str, heading: str) -> tuple[str, str]:
    """The commands of a section's `console` block, and what they print."""
    [block] = blocks_in("console", page, heading)
    lines = block.splitlines()
    commands = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    return "\n".join(commands), "\n".join(line for line in lines if not line.startswith("$ "))


def trust(reader: Reader, callback: Callback) -> None:
    reader.origins.add(callback.origin)
    reader.configure(f'delivery.trusted_origins = ["{callback.origin}"]\n')


def subscribe(reader: Reader, token: str, callback: Callback) -> httpx2.Response:
    params = callback.subscription(SECRET) | {"name": "ticket.opened", "arguments": {}}
    with httpx2.Client(trust_env=False) as http:
        server = Server(f"{reader.url}/mcp", reader.admin_url, http)
        reply = http.send(server.request("events/subscribe", params, {"authorization": f"Bearer {token}"}))
    if reply.is_success:
        assert "result" in reply.json() and b"challenge" in callback.next().body
    return reply


def woken_by(callback: Callback) -> Json:
    post = callback.next()
    return dict(Webhook(SECRET).verify(post.body, post.headers))


def publish(reader: Reader, event_id: str, tenant: str, flags: str = "") -> None:
    reader.paste(f"mcp-events publish ticket.opened '{json.dumps({'org_id': tenant})}' --id {event_id} {flags}")


def listed(reader: Reader, command: str, field: str) -> set[str]:
    return {item[field] for item in json.loads(reader.paste(f"mcp-events {command} --json"))["items"]}


def test_the_oauth_guides_config_admits_only_those_allowed_and_keeps_tenants_apart(
    reader: Reader, issuer: Issuer, callback: Callback
) -> None:
    reader.origins |= {issuer.url, callback.origin}
    reader.stand_ins["https://login.example.com/"] = issuer.url
    reader.paste("mcp-events init")
    config = reader.config.read_text().replace("sign_in = true", "")
    config = config.replace("# trusted_origins = [", f'trusted_origins = ["{callback.origin}", ')
    reader.config.write_text(f'public_url = "{PUBLIC_URL}"\n{config}')
    reader.configure(blocks_in("toml", OAUTH)[0])
    [tenants] = blocks_in("toml", "docs/access.md", "Keep tenants apart")
    reader.configure(tenants[tenants.index("[[events]]") :])
    reader.start(SERVE)

    commands, output = console(OAUTH, "3. Check what a client will find")
    reader.paste(commands.replace(PUBLIC_URL, reader.url))
    reader.sees(output)

    assert subscribe(reader, issuer.token("eve", "acme"), callback).status_code == 403
    assert subscribe(reader, issuer.token("ada", "acme", email="ada@example.com"), callback).is_success
    publish(reader, "for-globex", "globex")
    publish(reader, "for-acme", "acme")
    assert woken_by(callback)["eventId"] == "for-acme"
    assert listed(reader, "explain for-globex", "outcome") == {"not_visible"}


def test_the_production_guide_delivers_within_a_tenant_and_plan_catches_a_change(
    database: str, reader: Reader, issuer: Issuer, callback: Callback
) -> None:
    for_ci = reader.environment | {"ISSUER": issuer.url, "ADMIN_URL": reader.admin_url, "READ_TOKEN": new_key()}
    reader.environment = for_ci | {"PUBLIC_URL": PUBLIC_URL, "DATABASE_URL": database, "SECRET_KEY": new_key()}
    reader.environment |= {"ADMIN_TOKEN": ADMIN_TOKEN, "PUBLISH_TOKEN": new_key()}
    # The config names this address only in a comment.
    reader.origins.add("http://127.0.0.1:3000")
    reader.config.touch()
    reader.configure(blocks_in("toml", PRODUCTION)[0])
    trust(reader, callback)
    reader.start(SERVE)
    assert subscribe(reader, issuer.token("ada", "acme"), callback).is_success

    [sql] = blocks_in("sql", PRODUCTION)
    script = "CREATE ROLE app;" + sql.replace("acme", "globex").replace("ticket-1", "for-globex") + sql
    subprocess.run(["psql", database, "--set=ON_ERROR_STOP=1"], input=script, text=True, check=True)
    assert woken_by(callback)["eventId"] == "ticket-1"
    assert listed(reader, "explain for-globex", "outcome") == {"not_visible"}

    reader.environment = for_ci
    plan, output = console(PRODUCTION, "5. Check each change of config")
    reader.paste(plan)
    required = 'input_schema = { type = "object", required = ["title"], properties.title = { type = "string" } }\n'
    reader.config.write_text(reader.config.read_text() + required)
    reader.paste(f"! {plan}")
    reader.sees(output.replace(" 12 ", " 1  "))


@pytest.fixture
def two_tenants(reader: Reader, callback: Callback) -> Reader:
    """The access guide's config, with Ann of Acme, and Alice of Globex."""
    reader.stand_ins['principal = "bo"'] = 'principal = "alice"'
    reader.config.touch()
    reader.configure(blocks_in("toml", "docs/access.md", "Keep tenants apart")[0])
    trust(reader, callback)
    reader.paste(blocks_in("sh", "docs/access.md", "Keep tenants apart")[0].replace(SERVE, ""))
    reader.environment |= {"ADMIN_URL": reader.admin_url, "ADMIN_TOKEN": token(reader, "--admin")}
    return reader


def token(reader: Reader, whose: str) -> str:
    return reader.paste(f"mcp-events token {whose}").strip()


@contextmanager
def server(reader: Reader) -> Iterator[None]:
    """Runs the server as a supervisor would, with its log in a file."""
    with reader.terminal(f"{SERVE} 2> >(tee -a server.log)"):
        reader.wait_for(ready_line(SERVE))
        yield


def test_each_command_of_the_erasing_guide_removes_only_what_it_names(two_tenants: Reader, callback: Callback) -> None:
    reader = two_tenants
    reader.configure("""[[events]]
        name = "comment.created"
        access = "authenticated"
        tenant = false
        input_schema = { type = "object", properties.document_id = { type = "string" } }
        payload_schema = { type = "object", properties.document_id = { type = "string" } }""")
    reader.start(SERVE)
    for user in "ann", "alice":
        subscribe(reader, token(reader, f"--principal {user}"), callback)
    all_of_alices, some_of_alices, all_of_acmes = "".join(blocks_in("sh", ERASING, "Revoke subscriptions")).splitlines()
    for command, left in (some_of_alices, {"ann", "alice"}), (all_of_alices, {"ann"}), (all_of_acmes, set()):
        reader.paste(command)
        assert listed(reader, "subscriptions", "principal") == left

    publish(reader, "of-acme", "acme")
    publish(reader, "for-alice", "globex", "--audience alice")
    publish(reader, "ticket-1", "globex")
    publish(reader, "kept", "globex")
    events = {"of-acme", "for-alice", "ticket-1", "kept"}
    [commands] = blocks_in("sh", ERASING, "Erase data")
    for command, erased in zip(commands.splitlines(), ["of-acme", "for-alice", "ticket-1"], strict=True):
        reader.paste(command)
        events.remove(erased)
        assert listed(reader, "events", "eventId") == events


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_the_guides_restore_revokes_and_erases_again(
    request: pytest.FixtureRequest, two_tenants: Reader, callback: Callback, store: str
) -> None:
    reader, data = two_tenants, two_tenants.home / "data"
    if store == "sqlite":
        reader.configure('store = "data/events.db"\n')
        back_up, _ = console(BACKUPS, "Back up SQLite")
    else:
        reader.environment["DATABASE_URL"] = request.getfixturevalue("database")
        reader.configure(f'store = {{ env = "DATABASE_URL" }}\nsecret_key = "{new_key()}"\n')
        [back_up] = blocks_in("sh", BACKUPS, "Back up PostgreSQL")
    (_, restore), *reapply = blocks(BACKUPS, "Restore")

    with server(reader):
        for user in "ann", "alice":
            subscribe(reader, token(reader, f"--principal {user}"), callback)
        publish(reader, "erased", "globex")
        publish(reader, "kept", "acme")
        reader.paste(back_up)
        reader.paste("mcp-events revoke alice; mcp-events erase --name ticket.opened --event erased")
        eventually("the log", lambda: "INFO erased" in (reader.home / "server.log").read_text())

    if store == "sqlite":
        old = shutil.move(data, reader.home / "old")
        data.mkdir()
        shutil.copy(f"{old}/events.db.key", data)
        shutil.copy(reader.home / "events-monday.db", data / "events.db")
    else:
        reader.paste(restore)
    reader.follow(reapply)
    reader.start(SERVE)
    assert listed(reader, "subscriptions", "principal") == {"ann"}
    assert listed(reader, "events", "eventId") == {"kept"}


def test_a_subscriber_notices_nothing_of_a_new_secret_key(two_tenants: Reader, callback: Callback) -> None:
    reader = two_tenants
    reader.environment |= {"OLD_KEY": new_key(), "NEW_KEY": new_key()}
    reader.configure('secret_key = { env = "OLD_KEY" }\n')
    with server(reader):
        subscribe(reader, token(reader, "--principal ann"), callback)
    [both_keys] = blocks_in("toml", BACKUPS, "Change the secret key")
    reader.configure(both_keys)
    with server(reader):
        reader.sees("the store has moved to the new secret_key")
    reader.config.write_text(reader.config.read_text().replace("previous_secret_key", "# previous_secret_key"))
    with server(reader):
        publish(reader, "after", "acme")
        assert woken_by(callback)["eventId"] == "after"
