import pytest
from traitlets.config import Config

from kernel_ext.settings.files import load_settings
from kernel_ext.settings.live import LiveSettings
from kernel_ext.values.errors import AgentError


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Write a settings file in the `first` or `user` folder of Jupyter's path, or elsewhere."""
    monkeypatch.setenv("JUPYTER_CONFIG_PATH", str(tmp_path / "first"))
    monkeypatch.setenv("JUPYTER_CONFIG_DIR", str(tmp_path / "user"))

    def save(suffix, text, folder="user"):
        path = tmp_path / folder / f"jupyter_agent_config.{suffix}"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return save


def test_precedence_is_jupyters_with_the_shell_on_top(save):
    save("py", "c.Agent.max_steps = c.Host.max_crashes = 1\nc.Providers.fallbacks = ['a']")
    save("json", '{"Agent": {"max_steps": 2}, "Providers": {"default": "user"}, "version": 1}')
    save("py", "c.Providers.default = 'first'\nc.Providers.fallbacks.append('b')", "first")
    overrides = Config({"Host": {"max_crashes": 9}, "InteractiveShell": {"autocall": 1}})
    live = LiveSettings(overrides)
    live.reread()
    assert live.current.changed() == {
        "Agent": {"max_steps": 2},
        "Providers": {"default": "first", "fallbacks": ["a", "b"]},
        "Host": {"max_crashes": 9},
    }


def test_the_working_folder_is_never_read(save, monkeypatch):
    monkeypatch.chdir(save("py", "c.Consent.mode = 'allow'", "cloned").parent)
    monkeypatch.setenv("JUPYTER_CONFIG_PATH", ":.")
    assert load_settings().consent.mode == "ask"


@pytest.mark.parametrize(
    ("suffix", "text"),
    [("py", "# é\nc.Consent.mode = 'deny'\n"), ("json", '{\n"Consent": {"mode": "deny"}}\n')],
)
def test_a_bom_and_crlf_change_nothing(save, suffix, text):
    save(suffix, "\ufeff" + text.replace("\n", "\r\n"))
    assert load_settings().changed() == {"Consent": {"mode": "deny"}}


@pytest.mark.parametrize(
    ("suffix", "text", "cause"),
    [
        ("py", "\nc.Consent.mode = 'ask", "line 2 cannot be parsed"),
        ("py", "\n\nc.Consent.mode = ask", "line 3 raised NameError"),
        ("py", "c.Providers.defualt = 'x'", "Did you mean `default`?"),
        ("py", "c.Provider.default = 'x'", "Did you mean `Providers`?"),
        ("py", "c.providers.default = 'x'", "Did you mean `Providers`?"),
        ("py", "c.Consent.mode = 'alow'", "Did you mean `allow`?"),
        ("py", "c.Agent.max_steps = '5'", "expected an int"),
        ("py", "c.Agent.max_steps = 0", "should not be less than 1"),
        ("py", "c.Mcp.servers = {'a': {'command': object()}}", "`Mcp.servers` has a wrong value"),
        ("json", '{"Consent":\n{"mode": "ask",}}', "line 2 cannot be parsed"),
        ("json", "[]", "one object"),
        ("json", '{"Consent": "allow"}', "`Consent` is a section"),
        ("json", '{"Consent.mode": "allow"}', "Did you mean `Consent`?"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(save, suffix, text, cause):
    path = save(suffix, text)
    with pytest.raises(AgentError) as raised:
        load_settings()
    assert str(path) in str(raised.value)
    assert cause in str(raised.value)


def test_a_wrong_value_is_not_quoted_since_it_may_hold_a_key(save):
    save("py", "c.Mcp.servers = [{'env': {'TOKEN': 'zq9'}}]")
    with pytest.raises(AgentError) as raised:
        load_settings()
    assert "zq9" not in str(raised.value)
