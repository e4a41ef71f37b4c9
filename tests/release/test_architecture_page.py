"""The architecture page is a map, so each file and name on it must be there."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "architecture.md").read_text()
SOURCES = [*ROOT.glob("kernel_ext/**/*.py"), *ROOT.glob("widgets/**/*.py")]


def test_each_file_is_there():
    named = set(re.findall(r"`([\w/]+\.py)`", PAGE))
    assert len(named) > 20
    assert [name for name in named if not any(file.match(name) for file in SOURCES)] == []


def test_each_class_has_the_method_that_is_named():
    named = set(re.findall(r"`(_?[A-Z]\w+)\.(\w+)`", PAGE))
    assert len(named) > 10
    source = "\n".join(file.read_text() for file in SOURCES)
    for owner, member in named:
        bodies = re.findall(rf"^class {owner}\b.*?(?=^\w|\Z)", source, re.M | re.S)
        defined = rf"(def |self\.|^    ){member}\b"
        assert re.search(defined, "".join(bodies), re.M), (owner, member)
