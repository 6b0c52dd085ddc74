"""Every example in the README and the manual runs, page by page, in an empty folder."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from docs.generate import pages

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

COMMAND = """
from magtwin.cli import main as _main
assert _main({0!r}) == 0, {0!r}
"""


def script_of(page):
    """A block that starts with `# name.toml` or `# name.py` is a file; the rest is run in order."""
    pieces = []
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if named := re.match(r"# ([\w-]+\.\w+)\n", block):
            pieces.append(f"open({named[1]!r}, 'w', encoding='utf-8').write({block!r})")
        elif language == "python":
            pieces.append(block)
        elif language == "sh":
            lines = [
                shlex.split(it, comments=True) for it in block.replace("\\\n", "").splitlines()
            ]
            pieces += [COMMAND.format(words[1:]) for words in lines if words[:1] == ["magtwin"]]
    return "\n".join(pieces)


EXAMPLES = {path.name: script_of(path.read_text(encoding="utf-8")) for path in PAGES}


@pytest.mark.parametrize("name", [name for name, script in EXAMPLES.items() if script])
def test_the_examples_run(name, tmp_path):
    (tmp_path / "page.py").write_text(EXAMPLES[name], encoding="utf-8")
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


def anchors_of(path):
    prose = re.sub(r"^```.*?^```", "", path.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
        linked = path.parent / file if file else path
        assert linked.exists()
        assert not anchor or anchor in anchors_of(linked)


def test_the_reference_pages_match_the_source():
    stale = [
        path.name for path, text in pages().items() if path.read_text(encoding="utf-8") != text
    ]
    assert not stale, "run python -m docs.generate"
