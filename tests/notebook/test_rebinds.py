import pytest

from kernel_ext.kernel.undo.rebinds import rebinds


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("df = 1; new = 2; x += 1; df = 3", ["df", "x"]),
        ("x, (new, *df) = things", ["x", "df"]),
        ("del df", ["df"]),
        ("for x in y: pass\nwith y as df: pass", ["x", "df"]),
        ("try: pass\nexcept E as x: pass", ["x"]),
        ("match y:\n    case [x, *df]: pass", ["x", "df"]),
        ("def x(): pass\nclass df: pass", ["x", "df"]),
        ("def f():\n    global x\n    x = df = 1", ["x"]),
        ("[x := n for n in y]", ["x"]),
        ("import os as js", ["js"]),
        ("from pickle import loads", ["loads"]),
        ("from pickle import *", ["loads"]),
        ("x = !ls", ["x"]),
        ("%time df = 1", ["df"]),
        ("%%capture x\ndf = 1", ["x", "df"]),
        ("%xdel df", ["df"]),
        ("%reset -f", ["js", "os", "loads", "df", "x"]),
        ("x = await y", ["x"]),
        ("import json as js, os.path\nfrom json import loads", []),
        ("[x for x in y], {df: 1 for df in y}, lambda x: (df := x)", []),
        ("def f(x):\n    df = x\nclass C:\n    x = 1", []),
        ("df['a'] = x.b = 1\nx: int", []),
        ("for _ in y: exit = 1", []),
        ("df = (", []),
        ("df = \0", []),
        pytest.param("df = " + "-" * 100_000 + "1", [], id="too deep to parse"),
    ],
)
def test_only_existing_names_that_would_change_are_listed(shell, run, code, names):
    run("import json as js, os, pickle as _\nfrom json import loads\ndf = x = 0")
    assert rebinds(shell, code) == names
