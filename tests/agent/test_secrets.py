import shutil
import sqlite3
from contextlib import closing
from typing import get_args

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_ext.redaction import Mask
from kernel_ext.testing import call, run_python
from kernel_ext.values.events import AnyEvent
from tests.release.make_journal import JOURNALS

SECRET = "abab-secret-abab"
KEY = "q7Zr2LmX9vB4tK8nW3pD"


def test_which_variables_look_secret():
    secret = ("OPENAI_API_KEY", "hf_token", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "DB_PASS")
    plain = ("PATH", "TOKENIZERS_PARALLELISM", "SSH_AUTH_SOCK", "API_KEY_FILE", "KEYBOARD")
    for name in secret + plain:
        assert (Mask({name: SECRET}).text(SECRET) != SECRET) == (name in secret), name
    assert Mask({"MINE": SECRET}, ["MINE"]).text(SECRET) == "[masked: MINE]"
    assert SECRET not in Mask({"DATABASE_URL": f"postgres://me:{SECRET}@db/x"}).text(SECRET)
    assert Mask({"USE_TOKEN": "true"}).text("true") == "true"


@pytest.mark.parametrize("odd", ['"', "\\", "/", "\n", "\x01", "é", "\udc80"])
@pytest.mark.parametrize("beside", ["plain", object(), "\ud800"])
def test_a_secret_is_masked_in_a_value_however_json_would_spell_either(odd, beside):
    secret = f"abab{odd}secret-abab"
    masked = Mask({"A_KEY": secret}).value({"said": [f"<{secret}>", beside]})
    assert masked == {"said": ["<[masked: A_KEY]>", beside]}


def test_the_kernels_mask_follows_its_variables(monkeypatch):
    assert Mask.of_kernel().text(KEY) == KEY
    assert Mask.of_kernel({"api_key": KEY}).text(KEY) == "[masked: api_key]"
    monkeypatch.setenv("NEW_API_KEY", KEY)
    assert Mask.of_kernel().text(KEY) == "[masked: NEW_API_KEY]"


@settings(derandomize=True)
@given(st.lists(st.sampled_from([SECRET, "ab", "a", "abab-", " "])), st.integers(1, 20))
def test_a_secret_is_masked_however_the_stream_is_cut(parts, size):
    mask, text = Mask({"A_KEY": SECRET}), "".join(parts)
    shown = held = ""
    for start in range(0, len(text), size):
        ready, held = mask.split(held + text[start : start + size])
        shown += ready
    assert shown + held == mask.text(text)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("POSTGRES_PASSWORD", "postgres"),
        ("MINIO_SECRET_KEY", "minioadmin"),
        ("OPENAI_API_KEY", "lm-studio"),
        ("OPENAI_API_KEY", "not-needed"),
        ("DB_PASSWORD", "contraseña"),
        ("DB_PASSWORD", "password"),
        ("TEXT_KEY", "question"),
        ("SORT_KEY", "customer_lifetime_value"),
        ("PARTITION_KEY", "2024-01-31"),
        ("S3_KEY", "exports/year=2024/sales.csv"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/gcloud/account.json"),
        ("PAD_TOKEN", "<|endoftext|>"),
        ("pad_token", "<|endoftext|>"),
        ("eos_token", "<｜end▁of▁sentence｜>"),
        ("sort_key", "Body Mass (g)"),
        ("batch_key", "10x_chemistry"),
        ("file_key", "GSM4138110_rep1"),
        ("key", "2024-03-01 12:00"),
        ("TOKEN_LIMIT", "10000000"),
        ("TOKEN_MODEL", "cl100k_base"),
        ("AUTH_HOST", "127.0.0.1"),
        ("PARTITION_KEY", "year=2024"),
        ("SSH_KEY", "~/.ssh/id_rsa"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "service-account.json"),
        ("join_key", "flightNumber"),
        ("email_pat", r"[a-z0-9.]+@[a-z]+"),
    ],
)
def test_an_everyday_value_is_left_alone_whatever_its_name(name, value):
    assert Mask({name: value}).text(value) == Mask.of_kernel({name: value}).text(value) == value


@pytest.mark.parametrize(
    "value",
    [
        "hunter2hunter2",
        "supersecret",
        "test-key",
        "mypassword",
        "xkqzvbwptr",
        "correct horse battery staple",
    ],
)
def test_a_weak_password_is_still_a_secret(value):
    assert Mask({"DB_PASSWORD": value}).text(value) == "[masked: DB_PASSWORD]"


def test_a_number_is_masked_only_where_it_stands_by_itself():
    masked = Mask({"DB_PASSWORD": "12345678"}).text("0.12345678, 123456789, 12345678")
    assert masked == "0.12345678, 123456789, [masked: DB_PASSWORD]"


@pytest.mark.parametrize(
    "line",
    [
        "A_KEY={} # live",
        "G_API_KEY = {}",
        "  api_key: {}",
        '{{"token": "{}"}}',
        "A=1;AccountKey={}==",
    ],
)
def test_a_labelled_key_is_masked_in_any_kind_of_file(line):
    assert KEY not in Mask({}).source(line.format(KEY))
    assert KEY not in Mask({"CONNECTION": f"{line.format(KEY)};"}).text(f"{KEY}==")


def test_a_key_in_a_python_variable_or_a_file_leaves_by_no_door(world, kernel, model):
    (world.work / "config.py").write_text(f"API_KEY = '{KEY[::-1]}'\nPASSWORD = 'postgres'")
    model.add(call("read_file", path="config.py"), "Done.")
    kernel.run(f"key = '{KEY}'")
    assert "holds the value of key" in kernel.fail("%%delegate --share key\nGo.").error
    kernel.run(f"%agent Is {KEY} right?")
    assert model.requests[-1].results == ["API_KEY = '[masked: API_KEY]'\nPASSWORD = 'postgres'"]
    assert KEY not in f"{model.requests} {world.events()}"


def test_a_variable_does_not_unmask_its_namesake_in_the_environment(monkeypatch):
    monkeypatch.setenv("API_KEY", "zq9-the-first")
    mask = Mask.of_kernel({"API_KEY": "zq9-the-second"})
    assert mask.text("zq9-the-first zq9-the-second") == "[masked: API_KEY] [masked: API_KEY]"


def filled(info):
    """A value of this type in which every string is the secret."""
    kinds = msgspec.inspect
    match info:
        case kinds.StructType():
            return info.cls(**{field.name: filled(field.type) for field in info.fields})
        case kinds.UnionType():
            return filled(info.types[0])
        case kinds.VarTupleType():
            return (filled(info.item_type),)
        case kinds.DictType():
            return {"key": filled(info.value_type)}
        case kinds.StrType() | kinds.LiteralType() | kinds.AnyType():
            return SECRET
    return 0


def unmasked_fields(value):
    for name, part in msgspec.structs.asdict(value).items():
        part = part[0] if isinstance(part, tuple) else part
        if isinstance(part, msgspec.Struct):
            yield from unmasked_fields(part)
        elif SECRET in str(part):
            yield name


def test_every_string_of_an_event_is_either_masked_or_known_to_be_structure():
    structure = """
        after before by call cell cells data decision definitions dialect digest fallbacks
        fingerprint id instructions item kernelspec kind layout media_type mode model name old
        override page parts path place primary provider session settled shared shared_fingerprint
        shared_names source status stop ticket tier tool value variable vendor_id
    """
    events = [filled(msgspec.inspect.type_info(kind)) for kind in get_args(AnyEvent)]
    masked = Mask({"A_KEY": SECRET}).value(events)
    assert {name for event in masked for name in unmasked_fields(event)} == set(structure.split())


@pytest.mark.parametrize(
    "variables",
    [{"POSTGRES_PASSWORD": "postgres"}, {"DATABASE_URL": "postgresql://postgres:postgres@db/dev"}],
)
def test_code_and_files_that_hold_a_plain_password_are_as_written(world, model, variables):
    compose = call("write_file", path="compose.yml", content="image: postgres:16")
    model.add(run_python("engines.count('postgres')"), compose, "Done.")
    kernel = world.kernel(variables=variables)
    kernel.run("engines = ['postgres', 'mysql', 'postgres']\n%consent mode allow\n%agent Go.")
    assert model.requests[-1].results[0] == "2"
    assert (world.work / "compose.yml").read_text() == "image: postgres:16"


@pytest.mark.parametrize("text", [SECRET, "[masked: A_KEY]", "[masked: password]"])
def test_a_call_that_holds_a_secret_or_its_mask_is_refused_and_not_run(world, model, text):
    model.add(run_python(f"ran = {text!r}"), call("write_file", path="new", content=text), "No.")
    kernel = world.kernel(variables={"A_KEY": SECRET})
    kernel.run("%consent mode allow\n%agent Go.")
    assert [told[:11] for told in model.requests[-1].results] == ["Nothing ran"] * 2
    assert not kernel.value("'ran' in globals()")
    assert not (world.work / "new").exists()
    assert SECRET not in str(world.events())


@pytest.mark.parametrize("word", ["question", "tool_calls", "run_python", "execute_result"])
def test_a_secret_that_is_a_word_of_the_journal_leaves_it_whole(world, model, word):
    model.add(call("ask_user", question="Which?"), run_python("6 * 7"), "Done.")
    kernel = world.kernel(variables={"TEXT_API_KEY": word})
    run = kernel.start("%consent mode allow\n%agent Go.")
    world.cli("answer", world.card().id, "That.")
    assert "42" in run.wait().text
    world.kill_host()
    assert kernel.value("[call.result for call in kernel_ext.outcome().tool_calls]")[1] == "42"


def test_a_provider_may_be_named_as_its_stand_in_key_is(world, model):
    model.add("Hello.")
    kernel = world.kernel(variables={"LM_KEY": "lm-studio"})
    kernel.run(f"%provider add lm-studio --base-url {model.url} --model m --key-env LM_KEY")
    assert "lm-studio · m" in kernel.run("%provider use lm-studio\n%agent Hi.").text


def test_a_journal_in_which_words_of_the_format_were_masked_opens(world, model):
    world.home.create()
    shutil.copy(JOURNALS / "format-1.sqlite", world.home.journal)
    with closing(sqlite3.connect(world.home.journal)) as journal, journal:
        for word, damaged in (("question", "[masked: TEXT_KEY]"), ("tool_calls", "[masked: A]s")):
            replace = "UPDATE events SET record = replace(record, ?1, ?2) WHERE instr(record, ?1)"
            assert journal.execute(replace, (f':"{word}"', f':"{damaged}"')).rowcount
    model.add("The report covers 2009.")
    kernel = world.kernel()
    kernel.run("%session use thesis")
    assert "2009." in kernel.run("%consent answer 2009\n%session attach").text
    kernel.run("%session new\n%session delete thesis")
