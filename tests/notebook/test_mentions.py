import base64
import io
import os

import PIL.Image
import pytest

from kernel_ext.kernel.context import instructions, mentions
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
