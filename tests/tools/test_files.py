import base64
import difflib
import io
import os
import re
import sqlite3
import stat
import sys
import threading
import tracemalloc
from contextlib import closing

import anyio
import PIL.Image
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kernel_ext.agent.tools.base import ToolError, Use
from kernel_ext.agent.tools.files import EditFile, ReadFile, WriteFile
from kernel_ext.agent.tools.textfile import TextFile, with_lf
from kernel_ext.values.environment import Environment

pytestmark = pytest.mark.anyio
BOM = b"\xef\xbb\xbf"


class Bench:
    def __init__(self, root):
        self.root = root
        self.folder = root / "project"
        self.folder.mkdir()
        self.environment = Environment(str(self.folder), sys.executable, {"HOME": str(root)})

    def put(self, name, data):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
        return path

    async def card(self, tool, **arguments):
        """Give a call's review, and a function that runs it as a new host would."""
        review = await tool().review(arguments, self.environment)
        use = Use(1, "call", arguments, self.environment, review.fingerprint if review else "")
        return review, lambda: tool().run(use)

    async def use(self, tool, **arguments):
        _, run = await self.card(tool, **arguments)
        return (await run()).text


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path.resolve())


@pytest.mark.parametrize(
    ("path", "guarded"),
    [
        ("a.txt", False),
        ("../project/a.txt", False),
        ("~/project/a.txt", False),
        (".env", True),
        (".git/config", True),
        ("../outside.txt", True),
        ("../project2/a.txt", True),
        ("~/outside.txt", True),
        ("to-outside", True),
        ("to-hidden", True),
    ],
)
async def test_hidden_and_outside_paths_are_guarded_once_resolved(bench, path, guarded):
    (bench.folder / "to-outside").symlink_to(bench.root / "outside.txt")
    (bench.folder / "to-hidden").symlink_to(".env")
    read, _ = await bench.card(ReadFile, path=path)
    write, _ = await bench.card(WriteFile, path=path, content="x")
    assert read.guarded if guarded else read is None
    assert write.guarded == guarded


async def test_a_read_follows_neither_a_card_nor_its_absence_to_another_file(bench):
    secret = bench.put(".env", b"secret")
    for first in (bench.put("plain.txt", b"plain"), bench.put(".other", b"other")):
        link = bench.folder / "link"
        link.symlink_to(first)
        _, run = await bench.card(ReadFile, path="link")
        assert (await run()).text == first.read_text()
        link.unlink()
        link.symlink_to(secret)
        with pytest.raises(ToolError, match="another file"):
            await run()
        link.unlink()


async def test_a_failing_edit_tells_nothing_about_a_guarded_file_before_its_card(bench):
    bench.put(".env", b"PIN=1234\n")
    review, run = await bench.card(EditFile, path=".env", old="PIN=9", new="")
    assert review.guarded
    secret = bench.put(".env", b"PIN=9999\n")
    with pytest.raises(ToolError, match="has changed"):
        await run()
    assert secret.read_bytes() == b"PIN=9999\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\nb\nc\n", b"a\nx\ny\nc\n"),
        (b"a\r\nb\r\nc", b"a\r\nx\r\ny\r\nc"),
        (b"a\rb\rc\r", b"a\rx\ry\rc\r"),
        (BOM + b"a\r\nb\r\nc\r\n", BOM + b"a\r\nx\r\ny\r\nc\r\n"),
        (b"a\nb\r\nc\r\n", b"a\nx\r\ny\r\nc\r\n"),
    ],
)
async def test_writes_keep_line_ends_bom_and_permissions(bench, before, after):
    path = bench.put("f.txt", before)
    path.chmod(0o751)
    text = await bench.use(ReadFile, path="f.txt")
    assert text.rstrip() == "a\nb\nc"
    await bench.use(EditFile, path="f.txt", old="a\nb", new="a\nx\ny")
    assert path.read_bytes() == after
    path.write_bytes(before)
    await bench.use(WriteFile, path="f.txt", content=text.replace("b", "x\ny"))
    assert path.read_bytes() == after
    assert stat.S_IMODE(path.stat().st_mode) == 0o751
    assert list(bench.folder.iterdir()) == [path]


async def test_the_card_shows_a_diff_with_true_line_numbers(bench):
    old = [f"line {number}\n" for number in range(100)]
    new = [line.replace("line 40", "x").replace("line 70", "y") for line in old]
    bench.put("f.txt", "".join(old).replace("\n", "\r\n").encode())
    review, _ = await bench.card(WriteFile, path="f.txt", content="".join(new))
    assert review.detail == "".join(difflib.unified_diff(old, new, "f.txt", "f.txt"))


async def test_the_diff_of_a_large_rewrite_is_whole(bench):
    bench.put("f.txt", "".join(f"old {n}\nsame {n}\n" for n in range(20_000)).encode())
    content = "".join(f"new {n}\nsame {n}\n" for n in range(20_000))
    review, _ = await bench.card(WriteFile, path="f.txt", content=content)
    assert review.detail.count("\n-old") == review.detail.count("\n+new") == 20_000


@example("a\rb\n\n", "a\n\n")
@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.text("ab\r\n\fé", max_size=12), st.text("ab\n\fé", max_size=12))
def test_what_is_written_reads_back_as_it_was_given(old, new):
    file = TextFile(None, old.encode())
    assert TextFile(None, file.encode(new)).text == new
    assert file.encode(with_lf(old)) == old.encode()
    assert file.encode(with_lf(old).replace("a", "x")) == old.replace("a", "x").encode()


async def test_a_new_file_gets_its_folders_and_a_link_stays_a_link(bench):
    await bench.use(WriteFile, path="a/b/c.txt", content="one")
    (bench.folder / "link").symlink_to("a/b/c.txt")
    await bench.use(WriteFile, path="link", content="two")
    assert (bench.folder / "link").is_symlink()
    assert (bench.folder / "a/b/c.txt").read_text() == "two"


@pytest.mark.parametrize("change", ["edited", "deleted", "created", "redirected"])
async def test_a_write_is_refused_when_its_file_changed_after_the_card(bench, change):
    path = bench.folder / "f.txt"
    if change != "created":
        path.write_text("mine")
    _, run = await bench.card(WriteFile, path="f.txt", content="the model's")
    path.unlink(missing_ok=True)
    if change == "redirected":
        path.symlink_to(bench.put("twin.txt", b"mine"))
    elif change != "deleted":
        path.write_text("" if change == "created" else "MINE")
    contents = {each: each.read_bytes() for each in bench.folder.iterdir()}
    with pytest.raises(ToolError, match="has changed"):
        await run()
    assert {each: each.read_bytes() for each in bench.folder.iterdir()} == contents


async def test_of_simultaneous_writes_to_one_file_exactly_one_lands(bench):
    path = bench.put("f.txt", b"start")
    runs = [(await bench.card(WriteFile, path="f.txt", content=str(n)))[1] for n in range(8)]
    landed = []

    async def attempt(number):
        try:
            await runs[number]()
        except ToolError:
            return
        landed.append(str(number))

    async with anyio.create_task_group() as tasks:
        for number in range(8):
            tasks.start_soon(attempt, number)
    assert landed == [path.read_text()]


async def test_a_write_that_was_given_up_on_a_stuck_disk_never_lands(bench, monkeypatch):
    path = bench.put("f.txt", b"mine")
    _, run = await bench.card(WriteFile, path="f.txt", content="late")
    stuck, freed = threading.Event(), threading.Event()
    monkeypatch.setattr(os, "fsync", lambda _: (stuck.set(), freed.wait()))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run)
        await anyio.to_thread.run_sync(stuck.wait)
        tasks.cancel_scope.cancel()
    freed.set()
    while list(bench.folder.iterdir()) != [path]:
        await anyio.sleep(0.01)
    assert path.read_bytes() == b"mine"


async def test_a_full_disk_leaves_the_file_whole(bench, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    path = bench.put("f.txt", b"mine")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ToolError, match="No space left"):
        await bench.use(WriteFile, path="f.txt", content="new")
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"mine"]


async def test_a_long_file_is_read_page_by_page_with_nothing_lost(bench):
    text = "".join(f"row {number}, é\n" for number in range(3000))
    bench.put("f.csv", text.encode())
    pages, line = [], 1
    while line:
        page = await bench.use(ReadFile, path="f.csv", line=line)
        assert len(page) <= 8000
        footer = re.search(r"\[The file has .* line=(\d+)\.\]$", page)
        pages.append(page[: footer.start()] if footer else page)
        line = footer and footer[1]
    assert len(pages) > 2
    assert "".join(pages) == text


async def test_one_huge_line_takes_little_memory(bench):
    bench.put("f.json", b"x" * 30_000_000 + b"\nend")
    tracemalloc.start()
    first = await bench.use(ReadFile, path="f.json")
    second = await bench.use(ReadFile, path="f.json", line=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(first) <= 8000
    assert "line=2" in first
    assert second == "end"
    assert peak < 5_000_000


async def test_a_folder_is_listed_without_its_hidden_entries(bench):
    for name in ("b.csv", ".env", "data/a.csv"):
        bench.put(name, b"")
    assert await bench.use(ReadFile, path=".") == "b.csv\ndata/"


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        (ReadFile, {"path": "missing"}, "No such file"),
        (ReadFile, {"path": "binary"}, "binary"),
        (ReadFile, {"path": "latin"}, "not UTF-8"),
        (ReadFile, {"path": "pipe"}, "a pipe"),
        (ReadFile, {"path": "loop"}, "symbolic links"),
        (ReadFile, {"path": "a\0"}, "NUL"),
        (ReadFile, {"path": "x" * 5000}, "too long"),
        (ReadFile, {"path": "text", "offset": 2}, "unknown field `offset`"),
        (ReadFile, {}, "missing required field `path`"),
        (WriteFile, {"path": "binary", "content": ""}, "binary"),
        (WriteFile, {"path": "locked", "content": ""}, "read-only"),
        (WriteFile, {"path": "pipe", "content": ""}, "a pipe"),
        (WriteFile, {"path": "", "content": ""}, "a folder"),
        (WriteFile, {"path": "large", "content": ""}, "Files.edit_bytes"),
        (WriteFile, {"path": "new", "content": "x" * (2**20 + 1)}, "Files.edit_bytes"),
        (WriteFile, {"path": "new", "content": "\ud800"}, "surrogate"),
        (EditFile, {"path": "latin", "old": "c", "new": ""}, "not UTF-8"),
        (EditFile, {"path": "missing", "old": "a", "new": ""}, "write_file"),
        (EditFile, {"path": "text", "old": "z", "new": ""}, "is not in"),
        (EditFile, {"path": "text", "old": "aa", "new": ""}, "more than once"),
        (EditFile, {"path": "text", "old": "", "new": "x"}, "more than once"),
    ],
)
async def test_a_call_that_cannot_work_says_why(bench, tool, arguments, message):
    files = {"binary": b"PK\0\1", "latin": b"caf\xe9", "text": b"aaa", "large": b"x" * 2**21}
    for name, data in files.items():
        bench.put(name, data)
    bench.put("locked", b"").chmod(0o444)
    os.mkfifo(bench.folder / "pipe")
    (bench.folder / "loop").symlink_to("loop")
    with pytest.raises(ToolError, match=message):
        await bench.use(tool, **arguments)
    assert all((bench.folder / name).read_bytes() == data for name, data in files.items())


async def test_a_folders_name_is_not_written_as_a_file(bench):
    with pytest.raises(ToolError, match="names a folder"):
        await bench.use(WriteFile, path="out/", content="a")


@pytest.mark.parametrize("name", ["a.png", "a.JPG", "a.gif", "a.webp"])
async def test_an_image_is_read_scaled_down(bench, name):
    PIL.Image.new("RGB", (1600, 400)).save(bench.folder / name)
    result = await (await bench.card(ReadFile, path=name))[1]()
    [image] = result.images
    assert result.text == f"{name} is an image."
    assert PIL.Image.open(io.BytesIO(base64.b64decode(image.data))).size == (800, 200)
    bench.put(name, b"no")
    with pytest.raises(ToolError, match="damaged"):
        await bench.use(ReadFile, path=name)


async def test_a_database_is_read_as_its_schema(bench):
    with closing(sqlite3.connect(bench.folder / "a.db")) as connection:
        connection.execute("CREATE TABLE t AS SELECT 1 AS n")
    text = await bench.use(ReadFile, path="a.db")
    assert text == "a.db is a SQLite database.\ntable t, 1 row: n"
