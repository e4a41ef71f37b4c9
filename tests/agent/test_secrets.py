from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_ext.redaction import Mask

SECRET = "abab-secret-abab"


def test_which_variables_look_secret():
    secret = ("OPENAI_API_KEY", "hf_token", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "DB_PASS")
    plain = ("PATH", "TOKENIZERS_PARALLELISM", "SSH_AUTH_SOCK", "API_KEY_FILE", "KEYBOARD")
    for name in secret + plain:
        assert (Mask({name: SECRET}).text(SECRET) != SECRET) == (name in secret), name
    assert Mask({"MINE": SECRET}, ["MINE"]).text(SECRET) == "[masked: MINE]"
    assert SECRET not in Mask({"DATABASE_URL": f"postgres://me:{SECRET}@db/x"}).text(SECRET)
    assert Mask({"USE_TOKEN": "true"}).text("true") == "true"


@settings(derandomize=True)
@given(st.lists(st.sampled_from([SECRET, "ab", "a", "abab-", " "])), st.integers(1, 20))
def test_a_secret_is_masked_however_the_stream_is_cut(parts, size):
    mask, text = Mask({"A_KEY": SECRET}), "".join(parts)
    shown = held = ""
    for start in range(0, len(text), size):
        ready, held = mask.split(held + text[start : start + size])
        shown += ready
    assert shown + held == mask.text(text)
