"""The README's code prints what the README shows, and the manual's links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

from tests.support.process import clean_environment, serving

ROOT = Path(__file__).parents[2]


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)


def test_its_code_can_be_pasted_into_python():
    with serving() as server:
        code = "\n".join(blocks("python")).replace("127.0.0.1:50051", server.target)
        python = subprocess.run(
            [sys.executable, "-qi"], input=code, capture_output=True, text=True, env=clean_environment()
        )
    assert python.stdout == "".join(blocks("text"))
    assert "Error" not in python.stderr


def test_every_link_has_its_target_and_every_page_is_listed():
    pages = sorted((ROOT / "docs").glob("*.md"))
    targets = {
        page: {
            (page.parent / link).resolve()
            for link in re.findall(r"\]\((?!https?:)([^)#\s]+)[^)\s]*\)", page.read_text())
        }
        for page in [ROOT / "README.md", *pages]
    }
    assert [link for links in targets.values() for link in links if not link.exists()] == []
    assert {page.resolve() for page in pages} <= targets[ROOT / "README.md"]
