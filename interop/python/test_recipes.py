"""The guides' recipes, pasted as a reader would."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import httpx2
import psycopg
import pytest
from harness import ROOT, Json, eventually, site
from manual import Reader, blocks, blocks_in, section
from pebble import NAME, Pebble, write_starter
from ports import free_port

CHATGPT = "docs/chatgpt.md"
ON_A_HOST = "On a host with a name"
TRIGGER = "docs/postgres.md", "Publish from a trigger"
FEED = '<rss version="2.0"><channel><item><guid>1</guid><title>A release</title></item></channel></rss>'
# The example of RFC 7636.
VERIFIER, CHALLENGE = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk", "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM"


def recipe(page: str) -> list[tuple[str, str]]:
    return blocks(page, "Try it")


def follow_with_a_baseline(reader: Reader, page: str) -> None:
    """A person needs longer to reach the last command than the first poll takes."""
    *setup, change, output = recipe(page)
    reader.follow(setup)
    with httpx2.Client(trust_env=False) as http:
        eventually("the baseline", lambda: re.search(r"poll_up\S* 1", http.get(f"{reader.admin_url}/metrics").text))
    reader.follow([change, output])


@pytest.mark.parametrize("page", ["library", "sources", "webhooks", "test-kit"])
def test_the_recipe_ends_in_the_event_that_it_shows(reader: Reader, page: str) -> None:
    steps = recipe(f"docs/{page}.md")
    assert steps[-1][0] == "text"
    reader.follow(steps)


def test_an_app_publishes_a_type_of_its_own_with_the_publish_token(reader: Reader) -> None:
    init, *rest = recipe("docs/publishing.md")
    reader.follow([init])
    reader.config.write_text(reader.config.read_text().replace("# publish_token", "publish_token"))
    reader.follow([*blocks("docs/publishing.md", "Filter in other ways"), *rest])
    filters = {"words": "fire", "ignore_author": "bot"}
    watcher = reader.start(f"mcp-events watch ticket.commented --arguments '{json.dumps(filters)}'")
    for text, author in [("Fire!", "bot"), ("Fired up", "ann"), ("Fire!", "ann")]:
        reader.paste(f"mcp-events publish ticket.commented '{json.dumps({'text': text, 'author': author})}'")
    assert json.loads(watcher.line(".+")[0])["data"] == {"text": "Fire!", "author": "ann"}


def test_a_user_gets_only_the_events_of_her_tenant(reader: Reader) -> None:
    reader.config.touch()
    *setup, (_, watch), publish, output = blocks("docs/access.md", "Keep tenants apart")
    reader.follow(setup)
    ann = reader.start(watch)
    reader.follow([publish, output])
    assert "For Acme" in ann.line(".+")[0]


def test_the_guides_hook_allows_one_document_and_refuses_another(reader: Reader) -> None:
    init, (_, access), hook, (_, program), serve, watch = recipe("docs/hook.md")
    port = str(free_port())
    reader.stand_ins |= {":9000": f":{port}", "pip install": "python -m pip show --quiet"}
    reader.origins.add(f"http://127.0.0.1:{port}")
    reader.follow([init, hook])
    reader.config.write_text(reader.config.read_text().replace('access = "authenticated"\n', access, 1))
    (reader.home / "hook.py").write_text(program.replace("9000", port))
    reader.follow([serve, watch, ("text", "d2 was refused")])
    reader.paste("mcp-events trigger comment.created")
    reader.sees('{"eventId":"test_')


def test_the_librarys_first_lines_are_those_of_its_doc_test() -> None:
    doc_test = (ROOT / "crates/mcp-events/src/lib.rs").read_text()
    lines = blocks_in("rust", "docs/library.md")[0].splitlines()
    assert [line for line in lines if line and f"//! {line}\n" not in doc_test] == []


def test_a_select_and_the_guides_trigger_publish_in_sql(database: str, reader: Reader) -> None:
    reader.environment["DATABASE_URL"] = database
    reader.follow(recipe("docs/postgres.md"))
    grant, trigger, rejected = blocks_in("sql", *TRIGGER)
    role = "CREATE ROLE app; GRANT CREATE ON SCHEMA public TO app;"
    script = f"{role} {grant} SET ROLE app; {trigger} RESET ROLE; {rejected}"
    subprocess.run(["psql", database, "--set=ON_ERROR_STOP=1"], input=script, text=True, check=True)
    reader.sees('signature verified: {"eventId":"comment-1"')


def test_a_customer_connects_and_is_shown_its_history_and_usage(reader: Reader) -> None:
    reader.config.touch()
    *steps, history, shown, usage, billed = blocks("docs/tenants.md")
    reader.follow(steps)
    # `watch` prints the event before the server has its answer.
    eventually("the delivery's count", lambda: '"deliveries":1' in reader.paste(history[1]))
    reader.follow([history, shown, usage, billed])


def test_check_events_says_why_an_event_would_be_rejected(reader: Reader) -> None:
    reader.paste("mcp-events init --demo")
    reader.follow(blocks("docs/typed-publishing.md", "Check events in your tests"))


def test_an_apps_test_finds_the_payload_that_a_server_then_rejects(
    database: str, reader: Reader, monkeypatch: pytest.MonkeyPatch
) -> None:
    migrate, (_, helper), (_, failure) = blocks("docs/postgres.md", "Test what your app publishes")
    grant, trigger, rejected = blocks_in("sql", *TRIGGER)
    reader.environment |= {"TEST_DATABASE_URL": database, "DATABASE_URL": database}
    init, store, dev, *_ = recipe("docs/postgres.md")
    reader.follow([init, store, migrate])
    monkeypatch.chdir(reader.home)
    monkeypatch.setenv("PATH", f"{reader.home / 'bin'}", prepend=os.pathsep)
    defined: Json = {}
    exec(helper, defined)
    assert_events_are_valid = defined["assert_events_are_valid"]

    with psycopg.connect(database) as db:
        db.execute("CREATE ROLE app; CREATE ROLE other; GRANT CREATE ON SCHEMA public TO app;")
        db.execute(f"{grant} GRANT USAGE ON SCHEMA mcp_events TO other; SET ROLE app;")
        with pytest.raises(AssertionError, match="nothing was checked"):
            assert_events_are_valid(db)
        db.execute(trigger)
        assert_events_are_valid(db)
        db.commit()
        [truncate] = re.findall(r"`(TRUNCATE .*?)`", section("docs/postgres.md", "Test what your app publishes"))
        db.execute(f"RESET ROLE; {truncate}; SET ROLE app;")
        db.execute("INSERT INTO comments (document_id, body) VALUES ('d1', NULL)")
        with pytest.raises(AssertionError) as failed:
            assert_events_are_valid(db)
        reader.show(str(failed.value))
        reader.sees(failure)
        db.commit()

        db.autocommit = True
        reader.follow([dev])
        eventually("the rejection", lambda: db.execute(rejected).fetchall())
        [(_, reason, _)] = db.execute(rejected)
        assert reason in str(failed.value)
        db.execute("SET ROLE other")
        assert db.execute(rejected).fetchall() == []


def test_a_commit_under_an_mcp_server_reaches_watch_and_its_tools_are_served(reader: Reader) -> None:
    # The package is installed already.
    reader.program("uvx", 'exec "$@"')
    (reader.home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
    follow_with_a_baseline(reader, "docs/gateway.md")
    reader.follow(blocks("docs/gateway.md", "Point clients at it"))


def test_a_new_file_under_a_polled_command_reaches_watch(reader: Reader) -> None:
    follow_with_a_baseline(reader, "docs/polling.md")


@pytest.fixture
def blog(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    folder = tmp_path_factory.mktemp("blog")
    (folder / "feed.xml").write_text(FEED)
    with site(folder) as origin:
        yield origin


def test_a_feed_is_added_and_read(reader: Reader, blog: str) -> None:
    reader.origins.add(blog)
    reader.stand_ins["https://blog.rust-lang.org"] = blog
    [commands] = blocks_in("sh", "docs/polling.md", "A feed")
    printed = reader.paste(commands)
    assert "rust.entry.added" in printed and "A release" in printed


def test_a_bare_client_gets_an_event_by_webhook_stream_and_poll(reader: Reader) -> None:
    reader.follow(recipe("docs/subscribing.md"))
    [watch] = blocks_in("sh", "docs/subscribing.md", "Push and poll")
    for mode in ("push", "poll"):
        watcher = reader.start(watch.replace("--mode push", f"--mode {mode}"))
        reader.sees(f'watching "comment.created" by {mode}')
        event = reader.paste("mcp-events trigger comment.created --json")
        assert json.loads(watcher.line(".+")[0])["eventId"] in event


def assert_chatgpts_stand_in_is_woken(reader: Reader, target: str) -> None:
    """ChatGPT is not asked: `watch` subscribes to a reminder in its dialect, with a callback on loopback."""
    reminder = json.dumps({"at": (datetime.now(UTC) + timedelta(seconds=4)).isoformat(), "note": "Stretch"})
    client = reader.start(
        f"mcp-events watch {target} clock.due --dialect chatgpt --mode webhook --arguments '{reminder}'"
    )
    reader.sees("a subscription began")
    event = json.loads(client.line(".+")[0])
    assert event["data"]["note"] == "Stretch"
    eventually("explain's verdict", lambda: "1 delivered" in reader.paste(f"mcp-events explain {event['eventId']}"))


def sign_in(http: httpx2.Client, public_url: str, token: str) -> str:
    """Finds the sign-in from the server's 401, posts the page's form, and returns the access token."""

    def path(url: str) -> str:
        assert url.startswith(f"{public_url}/")
        return url.removeprefix(public_url)

    [resource] = re.findall(r'resource_metadata="(.*?)"', http.post("/mcp").headers["www-authenticate"])
    [issuer] = http.get(path(resource)).json()["authorization_servers"]
    metadata = http.get(path(f"{issuer}/.well-known/oauth-authorization-server")).json()
    registration = {"redirect_uris": ["https://client.test/back"]}
    client = {"client_id": http.post(path(metadata["registration_endpoint"]), json=registration).json()["client_id"]}
    request = client | {"response_type": "code", "code_challenge": CHALLENGE, "code_challenge_method": "S256"}
    page = path(metadata["authorization_endpoint"])
    back = http.post(page, params=request, data={"token": token}, headers={"origin": public_url}).headers["location"]
    grant = {"grant_type": "authorization_code", "code": httpx2.URL(back).params["code"], "code_verifier": VERIFIER}
    return str(http.post(path(metadata["token_endpoint"]), data=client | grant).json()["access_token"])


def test_chatgpt_takes_at_most_five_steps() -> None:
    steps = re.findall(r"(?m)^\d+\. ", section(CHATGPT, ON_A_HOST))
    assert 1 <= len(steps) <= 5


def test_the_steps_for_chatgpt_on_a_host_with_a_name(reader: Reader, pebble: Pebble) -> None:
    pebble.add_record()
    pebble.serve(reader)
    reader.environment["TRUST_CALLBACK"] = "yes"
    serve, banner, (_, print_token) = blocks(CHATGPT, ON_A_HOST)
    write_starter(reader, serve[1], pebble.port)
    reader.follow([serve, banner])

    def name_the_server(request: httpx2.Request) -> None:
        request.extensions["sni_hostname"] = NAME

    with httpx2.Client(
        base_url=f"https://127.0.0.1:{pebble.port}",
        headers={"host": pebble.domain},
        event_hooks={"request": [name_the_server]},
        verify=pebble.trust(),
        trust_env=False,
    ) as http:
        access_token = sign_in(http, f"https://{pebble.domain}", reader.paste(print_token).strip())
    assert_chatgpts_stand_in_is_woken(reader, f"--token {access_token} {reader.url}/mcp")


def test_the_steps_for_chatgpt_through_ngrok(reader: Reader) -> None:
    """No tunnel is opened. Requests come to the port that ngrok is given, with the host that it would pass on."""
    [tunnel] = blocks_in("console", CHATGPT, "Through ngrok")
    [(address, public_url)] = re.findall(r"ngrok http (\S+) --url (\S+)", reader.with_stand_ins(tunnel))
    reader.origins.add(public_url)
    reader.environment["TRUST_CALLBACK"] = "yes"
    [commands] = blocks_in("sh", CHATGPT, "Through ngrok")
    reader.start(commands)
    reader.sees(f"add an MCP server with OAuth and this URL\n{public_url}/mcp")
    headers = {"host": httpx2.URL(public_url).host}
    with httpx2.Client(base_url=f"http://{address}", headers=headers, trust_env=False) as http:
        access_token = sign_in(http, public_url, reader.paste("mcp-events token").strip())
    assert_chatgpts_stand_in_is_woken(reader, f"--token {access_token} {reader.url}/mcp")


def test_the_steps_for_chatgpt_through_openais_tunnel(reader: Reader) -> None:
    """No tunnel is opened. A script in place of `tunnel-client` lists the events at its URL, with no other secret."""
    reader.environment["TRUST_CALLBACK"] = "yes"
    reader.program(
        "tunnel-client",
        """set -eu
        : "$CONTROL_PLANE_API_KEY" "$CONTROL_PLANE_TUNNEL_ID"
        echo "$MCP_SERVER_URL"
        curl -sS --fail-with-body "$MCP_SERVER_URL" --json '{"jsonrpc":"2.0","id":1,"method":"events/list"}'""",
    )
    serve, tunnel = blocks_in("sh", CHATGPT, "Through OpenAI's Secure MCP Tunnel")
    reader.start(serve)
    link, answer = reader.paste(tunnel).splitlines()
    assert "clock.due" in [event["name"] for event in json.loads(answer)["result"]["events"]]
    assert_chatgpts_stand_in_is_woken(reader, link)
