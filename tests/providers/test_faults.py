import json
import time
from email.utils import formatdate

import pytest

from kernel_ext.providers.failover import Health, retry_delay
from kernel_ext.providers.faults import Fault, http_fault
from kernel_ext.redaction import without_echoes
from kernel_ext.settings.providers import Providers


def error(**fields):
    return json.dumps({"error": fields})


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (529, error(type="overloaded_error", message="Overloaded"), "server"),
        (503, error(code=503, status="UNAVAILABLE", message="The model is overloaded."), "server"),
        (408, "", "server"),
        (500, "[" * 60_000, "server"),
        (429, error(type="rate_limit_error", message="Slow down"), "rate_limit"),
        (429, error(status="RESOURCE_EXHAUSTED", message="You exceeded your quota"), "rate_limit"),
        (
            429,
            error(type="rate_limit_error", message="Too fast. Please reduce the length or wait."),
            "rate_limit",
        ),
        (429, error(code="insufficient_quota"), "quota"),
        (400, error(message="Your credit balance is too low"), "quota"),
        (402, "null", "quota"),
        (403, "[]", "auth"),
        (400, f"[{error(details=[{'reason': 'API_KEY_INVALID'}])}]", "auth"),
        (400, '{"message": "Invalid model: x"}', "model_not_found"),
        (400, error(message="x/y is not a valid model ID"), "model_not_found"),
        (400, '{"object":"error","message":"maximum context length is 4096"}', "context_overflow"),
        (413, "", "context_overflow"),
        (422, '{"detail": [{"msg": "Extra inputs are not permitted"}]}', "bad_request"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_error_is_classified_by_its_body_and_then_its_status(status, body, kind):
    assert http_fault(status, {}, body).kind == kind


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after": "7"}, "", 7),
        ({"retry-after": "1", "retry-after-ms": "0"}, "", 1),
        ({"retry-after-ms": "1500"}, "", 1.5),
        ({}, error(details=[{"retryDelay": "48s"}]), 48),
        *(({"retry-after": nonsense}, "", 0) for nonsense in ("soon", "-5", "nan", "inf")),
    ],
)
def test_the_wait_that_a_server_asks_for_is_read(headers, body, seconds):
    assert http_fault(429, headers, body).retry_after == seconds


def test_the_wait_may_be_a_date():
    headers = {"retry-after": formatdate(time.time() + 3600, usegmt=True)}
    assert 3000 < http_fault(429, headers, "").retry_after <= 3600


@pytest.mark.parametrize("echo", ["sk-abcdefgh12345678", "sk-abc*****5678", "sk-abcdefgh123"])
def test_a_key_is_hidden_whole_or_in_part(echo):
    hidden = without_echoes(f"Incorrect key provided: {echo}.", ["sk-abcdefgh12345678"])
    assert hidden == "Incorrect key provided: [key]."


def test_back_off_doubles_with_jitter_and_ends_after_two_retries():
    def delays(retried):
        return {retry_delay(Fault("server", ""), retried, 0, False, Providers()) for _ in range(20)}

    assert 0.5 <= min(delays(0)) < max(delays(0)) <= 0.625
    assert 1 <= min(delays(1)) < max(delays(1)) <= 1.25
    assert delays(2) == {None}


@pytest.mark.parametrize(
    ("asked", "spent", "spare", "delay"),
    [
        (30, 0, False, 30),
        (30, 0, True, None),
        (2, 0, True, 2),
        (2, 5, True, None),
        (61, 0, False, None),
    ],
)
def test_a_long_wait_is_made_only_when_no_fallback_is_at_hand(asked, spent, spare, delay):
    fault = Fault("rate_limit", "", retry_after=asked)
    assert retry_delay(fault, 0, spent, spare, Providers()) == delay


def test_a_provider_cools_down_for_as_long_as_it_asked():
    health = Health(lambda: 0)
    health.failed(Fault("rate_limit", "", retry_after=900), Providers())
    assert health.cooling_seconds == 900
