"""The recipes for typed publishing, with the generators and type checkers that they name."""

import json
import re
import subprocess
from dataclasses import dataclass

import pytest
from harness import HERE, Json
from manual import Reader, blocks
from test_schemas import by_pydantic, by_zod

COMMENT = {"document_id": "d1", "comment_id": "c1", "text": "Hi"}
TICKET = {"priority": "high", "author": None, "opened": "2026-10-01T10:00:00Z"}
GITHUB = '[[sources]]\nname = "github"\nprovider = "github"\naccess = "authenticated"\nconnections = true\n'


@dataclass
class Recipe:
    reader: Reader
    file: str
    generate: str
    program: str
    check_and_run: str

    def failing(self, events: dict[str, Json]) -> set[str]:
        """Adds a call for each event to the recipe's program, and returns those that the type checker refuses."""
        literal = repr if self.file.endswith(".py") else json.dumps
        calls = "".join(f"publish({literal(event)})\n" for event in events.values())
        (self.reader.home / self.file).write_text(self.program + calls)
        check = self.reader.shell(self.check_and_run.splitlines()[0])
        done = subprocess.run(check, cwd=self.reader.home, env=self.reader.environment, capture_output=True, text=True)
        print(done.stdout, done.stderr)
        by_line = dict(enumerate(events, start=self.program.count("\n") + 1))
        errors = re.findall(r"(?m)^(\S+?)[:(](\d+)\S* error", done.stdout)
        assert {file for file, _ in errors} == {self.file} and done.returncode != 0
        return {by_line[int(line)] for _, line in errors}


@pytest.fixture(params=[("In Python", "publish.py"), ("In TypeScript", "publish.mts")], ids=["python", "typescript"])
def recipe(request: pytest.FixtureRequest, reader: Reader) -> Recipe:
    heading, file = request.param
    # The packages are installed already, so these only check that each is there.
    (reader.home / "node_modules").symlink_to(HERE.parent / "node_modules")
    reader.program("pip", 'shift; for package; do python -m pip show --quiet "$package" || exit; done')
    reader.program("npm", 'shift 2; for package; do test -d "node_modules/$package" || exit; done')
    reader.program("npx", 'program=$1; shift; exec "node_modules/.bin/$program" "$@"')
    generate, program, check_and_run = (text for _, text in blocks("docs/typed-publishing.md", heading))
    reader.paste("mcp-events init --demo")
    return Recipe(reader, file, generate, reader.localize(program), check_and_run)


def test_the_recipes_call_type_checks_and_is_delivered(recipe: Recipe, reader: Reader) -> None:
    dev = reader.start("mcp-events dev")
    dev.line("It works")
    reader.paste(recipe.generate)
    (reader.home / recipe.file).write_text(recipe.program)
    reader.paste(recipe.check_and_run)
    delivered = json.loads(dev.line("signature verified: (.*)")[1])
    assert delivered["data"] == {"document_id": "d1", "comment_id": "c4", "text": "Typed", "author": "ann"}


def test_each_kind_of_mistake_fails_the_type_check(recipe: Recipe, reader: Reader) -> None:
    good: Json = {"name": "comment.created", "data": COMMENT}
    mistakes = {
        "a misspelt name": good | {"name": "coment.created"},
        "another type's data": good | {"name": "task.created"},
        "a field of the wrong type": good | {"data": COMMENT | {"text": 7}},
        "a missing field": good | {"data": {"document_id": "d1", "text": "Hi"}},
        "a misspelt required field": good | {"data": {"document_id": "d1", "comment_id": "c1", "txet": "Hi"}},
        "a misspelt optional field": good | {"data": COMMENT | {"auhtor": "ann"}},
        "a misspelt field of the event": good | {"eventID": "c1"},
    }
    reader.paste(recipe.generate)
    assert recipe.failing(mistakes | {"good": good | {"eventId": "c1", "record": [1]}}) == set(mistakes)


def test_the_schemas_of_pydantic_zod_and_a_source_give_types_that_agree_with_the_server(
    recipe: Recipe, reader: Reader
) -> None:
    issue = {"title": "Hi", "truncated": False, "tenant": "acme"}
    good: dict[str, Json] = {"github": {"name": "github.issue.opened", "data": issue}}
    bad: dict[str, Json] = {"bad github": good["github"] | {"data": issue | {"title": 7}}}
    reader.configure(GITHUB)
    for maker, schemas in [("pydantic", by_pydantic()), ("zod", by_zod())]:
        del schemas["watch"]
        for shape, schema in schemas.items():
            name = f"{maker}.{shape}"
            (reader.home / f"{name}.json").write_text(json.dumps(schema))
            reader.configure(f'[[events]]\nname = "{name}"\naccess = "authenticated"\npayload_schema = "{name}.json"\n')
            for events, label, priority in [(good, name, "low"), (bad, f"bad {name}", "none")]:
                leaf = {"priority": priority}
                data = leaf if shape == "union" else TICKET | {"parent": TICKET | {"parent": TICKET | leaf}}
                events[label] = {"name": name, "data": data}
    reader.paste(recipe.generate)
    assert recipe.failing(good | bad) == set(bad)

    for label, event in (good | bad).items():
        (reader.home / "event.json").write_text(json.dumps(event))
        verdict = reader.paste("mcp-events check events < event.json 2>&1 || true")
        assert ("Rejected: 0" if label in good else "does not fit the payload schema") in verdict
