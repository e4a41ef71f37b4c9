"""Finding AGENTS.md between the notebook's folder and the project's root."""

import pytest

from kernel_ext.kernel.context.instructions import instructions
from kernel_ext.settings.context import Context


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "home/project/analysis/notebooks").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def read(home, files, **settings):
    for name, text in files.items():
        (home / name).write_text(text)
    return instructions(home / "project/analysis/notebooks", Context(**settings))


@pytest.mark.parametrize("sign", [".git", ".hg", "pyproject.toml"])
def test_files_up_to_the_root_are_combined_outermost_first(home, sign):
    files = {
        "AGENTS.md": "Outside.",
        f"project/{sign}": "",
        "project/AGENTS.md": "Use grams.",
        "project/CLAUDE.md": "Passed over.",
        "project/analysis/notebooks/CLAUDE.md": "Use polars.",
    }
    assert read(home, files).text == (
        "From ../../AGENTS.md:\nUse grams.\n\nFrom CLAUDE.md:\nUse polars."
    )


def test_a_repository_is_the_root_of_the_packages_in_it(home):
    files = {"project/.git": "", "project/analysis/pyproject.toml": "", "project/AGENTS.md": "Hi."}
    assert read(home, files).text.endswith("Hi.")


def test_with_no_root_only_the_next_folder_up_is_read(home):
    files = {"project/AGENTS.md": "Far.", "project/analysis/AGENTS.md": "Near."}
    assert read(home, files).text == "From ../AGENTS.md:\nNear."


def test_nothing_above_the_home_folder_is_read(home):
    assert read(home, {"../.git": "", "../AGENTS.md": "Above."}).text == ""


def test_no_folder_that_others_may_write_is_climbed_into(home):
    files = {"project/.git": "", "project/AGENTS.md": "A.", "project/analysis/AGENTS.md": "B."}
    (home / "project/analysis").chmod(0o1777)
    assert read(home, files).text == ""


def test_the_nearest_file_has_the_first_claim_on_the_room(home):
    files = {
        "project/.git": "",
        "project/AGENTS.md": "far\n" * 50,
        "project/analysis/AGENTS.md": "mid\n" * 50,
        "project/analysis/notebooks/AGENTS.md": "near\n" * 10,
    }
    text = read(home, files, instruction_characters=70).text
    assert (text.count("near"), text.count("mid"), text.count("far")) == (10, 5, 0)
    assert text.startswith("From ../../AGENTS.md:\n[Left out, for lack of room.]")


def test_links_are_guarded_in_every_folder_and_one_to_another_file_adds_nothing(home):
    (home / "project/AGENTS.md").symlink_to(".env")
    (home / "project/analysis/notebooks/AGENTS.md").symlink_to("../AGENTS.md")
    files = {"project/.git": "", "project/.env": "zq9", "project/analysis/AGENTS.md": "Once."}
    text, _, [problem] = read(home, files)
    assert problem.startswith("../../AGENTS.md was not read: it links to a hidden file")
    assert text == f"[{problem}]\n\nFrom ../AGENTS.md:\nOnce."
