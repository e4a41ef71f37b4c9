"""Plug-ins are found in every form that Python can have a package installed in."""

import sys
from importlib.metadata import PathDistribution
from types import SimpleNamespace
from zipfile import ZipFile

import pytest

from kernel_ext.host.plugins import discovery

LISTING = f"[{discovery.GROUP}]\nnotes = acme:register\n"


def write(folder):
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text("Name: acme\n")
    (folder / "entry_points.txt").write_text(LISTING)
    return folder


def found():
    return [point.value for point in discovery.entry_points()]


@pytest.mark.parametrize(
    "place", ["site/acme-1.dist-info", "src/acme.egg-info", "acme-1.egg/EGG-INFO"]
)
def test_in_a_folder(tmp_path, monkeypatch, place):
    assert found() == []
    monkeypatch.syspath_prepend(write(tmp_path / place).parent)
    assert found() == ["acme:register"]


def test_in_an_archive(tmp_path, monkeypatch):
    with ZipFile(tmp_path / "site.zip", "w") as archive:
        archive.writestr("acme-1.dist-info/METADATA", "Name: acme\n")
        archive.writestr("acme-1.dist-info/entry_points.txt", LISTING)
    monkeypatch.syspath_prepend(tmp_path / "site.zip")
    assert found() == ["acme:register"]


def test_by_a_finder_of_its_own(tmp_path, monkeypatch):
    acme = PathDistribution(write(tmp_path / "acme-1.dist-info"))
    finder = SimpleNamespace(find_spec=lambda *_: None, find_distributions=lambda _: [acme])
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, finder])
    assert found() == ["acme:register"]
