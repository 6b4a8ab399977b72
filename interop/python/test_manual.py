"""What must hold of the manual as a whole."""

import re
import subprocess
from pathlib import Path

import pytest
from harness import ROOT

EVIDENCE = {"benchmark.md", "conformance.md"}
GUIDES = sorted(page for page in ROOT.glob("docs/*.md") if page.name not in EVIDENCE)
# Five minutes, at 200 words a minute.
MOST_WORDS = 1000


def links(page: Path) -> list[tuple[Path, str]]:
    """The file and the heading that each relative link leads to."""
    found = re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / path).resolve() if path else page, heading) for path, heading in found]


def test_each_link_leads_to_a_file_and_a_heading() -> None:
    def headings(page: Path) -> list[str]:
        titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]

    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "interop/README.md"]:
        for target, heading in links(page):
            assert target.exists() and (not heading or heading in headings(target)), f"{page}: {target}#{heading}"


@pytest.mark.parametrize(("index", "pages"), [("README.md", "docs/*.md"), ("docs/reference/README.md", "docs/*/*.md")])
def test_each_page_is_in_its_index(index: str, pages: str) -> None:
    linked = {target for target, _ in links(ROOT / index)}
    assert set(ROOT.glob(pages)) - linked - {ROOT / index} == set()


def test_each_guide_can_be_read_in_five_minutes() -> None:
    assert GUIDES and [page.name for page in GUIDES if len(page.read_text().split()) > MOST_WORDS] == []


def test_each_test_that_the_conformance_page_names_exists() -> None:
    named = set(re.findall(r"`([a-z0-9]+(?:_[a-z0-9]+){3,})`", (ROOT / "docs/conformance.md").read_text()))
    search = ["grep", "-rhoE", "--include=*.rs", "--include=*.py", r"(fn|def) \w+", "crates", "interop/python"]
    defined = subprocess.run(search, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split()
    assert named and named - set(defined) == set()
