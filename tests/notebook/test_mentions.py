import base64
import io
import os
import re

import PIL.Image
import pytest

from kernel_ext.kernel.context.instructions import instructions
from kernel_ext.kernel.context.mentions import mentions
from kernel_ext.settings.context import Context

NAMESPACE = {"df": [1, 2], "cache": 3, "example": 4}
NOTES = "is a file that holds:\n```\nmass in grams\n```"


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    for path in ("notes.txt", "my notes.txt", ".hidden", "../outside.txt"):
        (folder / path).write_text("mass in grams\n")
    (folder / "link.txt").symlink_to(tmp_path / "outside.txt")
    return folder


def added(prompt, folder, confined=False):
    return mentions(prompt, NAMESPACE, folder, Context(), within=folder if confined else None)[0]


@pytest.mark.parametrize("prompt", ["@df", "plot @df.", "(@df), @df?", "@df's mean", "`@df[0]`"])
def test_a_variable_is_shown_once(prompt, folder):
    assert added(prompt, folder) == "Variable df: list, 2 items\n[1, 2]"


@pytest.mark.parametrize(
    ("prompt", "label"),
    [
        ("see @notes.txt.", "notes.txt"),
        ("(@./notes.txt)", "./notes.txt"),
        ('@"my notes.txt"!', "my notes.txt"),
    ],
)
def test_a_file_is_shown(prompt, label, folder):
    assert added(prompt, folder) == f"@{label} {NOTES}"


@pytest.mark.parametrize(
    "prompt",
    [
        "@nobody a @ b @. @/ @~nobody/x @\0x",
        "write to me@example or me@notes.txt",
        "@df.csv",
        "why?\n@cache\n@other(1)\ndef f(): pass",
        pytest.param("@" + "x" * 300 + " @" + "y" * 10**5, id="long"),
    ],
)
def test_any_other_at_sign_stays_text(prompt, folder):
    assert added(prompt, folder) == ""


@pytest.mark.parametrize("path", [".hidden", "../outside.txt", "link.txt"])
def test_a_confined_prompt_reaches_no_hidden_or_outside_file(path, folder):
    assert added(f"@{path}", folder) == f"@{path} {NOTES}"
    assert added(f"@{path} @notes.txt", folder, confined=True) == f"@notes.txt {NOTES}"


def test_an_image_is_attached_scaled_down(folder):
    PIL.Image.new("RGB", (1600, 400)).save(folder / "chart.JPG")
    text, [image], _ = mentions("@chart.JPG", {}, folder, Context(), within=folder)
    assert (text, image.media_type) == ("@chart.JPG is an image.", "image/jpeg")
    assert PIL.Image.open(io.BytesIO(base64.b64decode(image.data))).size == (800, 200)


def test_what_is_not_text_is_named_and_a_pipe_is_not_opened(folder):
    (folder / "t.parquet").write_bytes(b"PAR1\0\1")
    (folder / "bad.png").write_text("no")
    os.mkfifo(folder / "pipe")
    text = added("@t.parquet @bad.png @pipe @../project", folder)
    assert "6 bytes that is not UTF-8 text" in text
    assert "damaged" in text
    assert "@pipe" not in text
    assert "is a folder that holds: bad.png, link.txt" in text


def test_mentions_share_one_bound(folder):
    for number in range(12):
        (folder / f"{number}.csv").write_text("1,2\n" * 50_000)
    text = added(" ".join(f"@{number}.csv" for number in range(12)), folder)
    assert len(text) < 13_000
    assert text.count("1,2\n[… the rest of 200,000 bytes left out …]") == 10
    assert text.endswith("(2 more mentions left out)")


def test_secrets_in_a_file_are_masked(folder, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "zq9-from-the-environment")
    (folder / ".env").write_text("DB_PASSWORD=zq9\nDEBUG=1\n# zq9-from-the-environment")
    assert "DB_PASSWORD=[masked: DB_PASSWORD]\nDEBUG=1\n# [masked: SERVICE_TOKEN]" in added(
        "@.env", folder
    )


def test_instructions_are_read_as_people_save_them(folder):
    assert instructions(folder, Context()).text == ""
    (folder / "AGENTS.md").write_bytes("\ufeffUse °C.\r\nBe brief.\r\n".encode())
    assert instructions(folder, Context()).text == "Use °C.\nBe brief."
    assert instructions(folder, Context(instruction_characters=0)).text == ""
    assert instructions(folder, Context(instruction_characters=9)).text.startswith(
        "Use °C.\n[… the rest"
    )


def test_instructions_that_link_out_of_the_folder_are_not_read(folder):
    (folder / "AGENTS.md").symlink_to(folder / "../outside.txt")
    assert instructions(folder, Context()).text.startswith("[AGENTS.md was not read")


@pytest.mark.parametrize(
    ("prompt", "labels"),
    [
        ("请看@df2的列", ["df2"]),
        ("比较@df和@df2，谢谢", ["df", "df2"]),
        ("これは＠df2です。", ["df2"]),
        ("@df2를 보여줘", ["df2"]),
        ("ดู@df2หน่อย", ["df2"]),
        ("请看@数据表的列", ["数据表"]),
        ("请看@数据的列", ["数据"]),
        ("读@notes.txt的内容", ["@notes.txt"]),
        ("读@数据.csv的内容", ["@数据.csv"]),
        ("请看@df23的列", []),
        ("写信给张三@df.com，或李四@数据中心.cn，或me@df2的", []),
        ("josé@df2", []),
    ],
)
def test_a_mention_needs_no_spaces_in_scripts_that_have_none(prompt, labels, folder):
    (folder / "数据.csv").write_text("1")
    namespace = dict.fromkeys(["df", "df2", "数据", "数据表"], 1)
    text = mentions(prompt, namespace, folder, Context(), within=None).text
    assert re.findall(r"^(?:Variable )?(\S+)(?:: int| is a file)", text, re.M) == labels


@pytest.mark.parametrize(
    ("prompt", "typed", "meant"),
    [
        ("plot @dff, and @dff.", "dff", "df"),
        ("@DF's mean", "DF", "df"),
        ("请看@dff的列", "dff", "df"),
        ("see @note.txt", "note.txt", "notes.txt"),
        ("see @my_notes.txt", "my_notes.txt", '"my notes.txt"'),
    ],
)
def test_a_mistyped_mention_gets_a_note_unless_the_prompt_may_be_data(prompt, typed, meant, folder):
    note = f"@{typed} names no variable or file. Did you mean @{meant}?"
    assert mentions(prompt, NAMESPACE, folder, Context(), within=None) == ("", (), (note,))
    assert mentions(prompt, NAMESPACE, folder, Context(), within=folder) == ("", (), ())


@pytest.mark.parametrize(
    "prompt",
    [
        "ask @someone",
        "df @ dff, df@dff",
        "me@examples.org",
        "@cached\ndef f(): pass",
        "use @cached(3) or @property",
        "@.hiden @nowhere/notes.txt @\0/x",
    ],
)
def test_what_is_no_mistyped_mention_gets_no_note(prompt, folder):
    namespace = NAMESPACE | {"properties": 1}
    assert mentions(prompt, namespace, folder, Context(), within=None).problems == ()
