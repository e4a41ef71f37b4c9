"""Why a request failed. A server's error is classified here, by its body first, then its status."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kernel_ext.values.base import Json

# The first match wins. Waiting cures a rate limit even if it also suggests a shorter prompt.
_SIGNS = {
    "quota": r"insufficient_quota|billing_(error|hard_limit|not_active)|credit_balance_exhausted"
    r"|insufficient (balance|credits)|credit balance is too low|used all available credits"
    r"|reached your (specified )?(\w+ )?API usage limits|spend(ing)?[ _]limit|blocked_api_access"
    r"|key limit exceeded",
    "rate_limit": r"rate_limit_error|rate_?limit_?reached|resource_exhausted|too_many_requests",
    "context_overflow": r"context_length_exceeded|exceed_context_size|request_too_large"
    r"|(prompt|input|request) (is )?too (long|large)|maximum (context|prompt) length"
    r"|input token count.{0,40}exceeds|reduce the length"
    r"|exceed\w* .{0,30}context (size|window|length|limit)|maximum model length"
    r"|\b(context|sequence)[ _](size|window|length)\b.{0,80}(not enough|too small|exceed|overflow)"
    r"|(greater|larger|longer|more) than .{0,30}(context[ _](size|window|length)|n_ctx|num_ctx)"
    r"|context (overflow|is full)|too many (input |prompt )?tokens(?!,? (per|please wait))"
    r"|`inputs` tokens \+ `max_new_tokens`",
    "auth": r"api_key_invalid|invalid_api_key|authentication_error|permission_error"
    r"|(incorrect|invalid) api key|api key (not valid|expired)"
    r"|organization has been (disabled|restricted)|organization_restricted"
    r"|location is not supported",
    "model_not_found": r"model_not_found|invalid_model|deploymentnotfound|model_decommissioned"
    r"|model not (found|exist)|not a valid model|(invalid|unknown) model|supported api model names"
    r"|\bmodel\b.{0,100}(does not exist|not found)",
    "bad_tool_call": r"tool_use_failed|json_validate_failed",
    "refusal": r"\b(invalid_prompt|bio_policy|cyber_policy|content_filter|\w+_policy_violation)\b"
    r"|requires moderation",
    "bad_request": r"\b(invalid_(base64_)?image|image_(file_)?(too|parse|not)_"
    r"|\w+_image_(file|media))",
}
_STATUSES = {
    401: "auth",
    402: "quota",
    403: "auth",
    404: "model_not_found",
    405: "endpoint",
    407: "endpoint",
    408: "server",
    409: "server",
    413: "context_overflow",
    429: "rate_limit",
    499: "server",
}
_STATED_WINDOW = re.compile(
    r"(?:context[ _](?:size|window|length)(?: \(| is | of only | of )|n_ctx[ :=(]+|tokens > "
    r"|tokens allowed \(|model length of |must be <= )(\d{3,9})"
)
_STATED_WAIT = re.compile(r"(?:try again|retry) (?:in|after) ((?:[\d.]+ ?[a-z]+){1,3})", re.I)
_UNITS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}
_TOOLS = r"(tools?|tool[ _](use|calls|calling|choice)|functions|function[ _]calling)"
_UNKNOWN = r"(unsupported|unknown|unrecognized|unexpected)[a-z ]{0,30}:? "
# How servers say that they take no tools, or no system message, whatever those hold.
_PARTS = {
    "tools": rf"(not|n't|that) support {_TOOLS}\b(?![._\[ ]*(\d|result|with\b|message))"
    rf"|\b{_TOOLS}\W? (is |are )?(currently )?not (supported|enabled|available|allowed)"
    r"|tool choice requires|tools param requires|cannot use tools"
    rf"|{_UNKNOWN}\W?tools\b(?![.\[])|'body', 'tools'[\])]",
    "system": r"system\W? (role|messages?|prompts?|instructions?)\W? (is |are )?not (support|allow)"
    r"|not support \W?system|developer instruction is not enabled"
    r"|only user and assistant roles",
}
_MESSAGE_CHARACTERS = 4000
# What reading a server's JSON raises when that has another shape than its API promises.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


@dataclass(eq=False)
class Fault(Exception):
    """One failed request."""

    kind: str
    message: str
    status: int | None = None
    retry_after: float = 0
    final: bool = False  # the server says that repeating it is pointless
    offline: bool = False  # this machine seems to have no network
    window: int | None = None  # the context window, where an overflow states it
    advice: str = ""
    part: str = ""  # what it refuses: "tools", "system", or an optional field of the request
    empty: bool = False  # the reply ended in order, with nothing in it

    def __str__(self) -> str:
        sentence = self.message if self.message.endswith(tuple(".!?…")) else f"{self.message}."
        return f"{sentence} {self.advice}".rstrip()

    @property
    def passing(self) -> bool:
        """The same request may well succeed in a moment."""
        return self.kind in ("server", "rate_limit", "bad_tool_call") and not self.final

    @property
    def demotes(self) -> bool:
        """The provider is to blame, not this one request."""
        return self.kind not in ("bad_request", "context_overflow", "bad_tool_call", "refusal")


def http_fault(status: int, headers: Mapping[str, str], text: str) -> Fault:
    """Classify a response whose status is an error. Header names are in lower case."""
    error = _error_in(text)
    said = _message(error)
    fault = _classified(error, status, f"HTTP {status}: {said}" if said else f"HTTP {status}")
    fault.status = status
    fault.retry_after = max(fault.retry_after, _retry_after(headers))
    fault.final = headers.get("x-should-retry") == "false"
    return fault


def stream_fault(error: Any) -> Fault:
    """Classify an error that came inside a stream."""
    error = error if isinstance(error, dict) else {"message": error}
    codes = (str(error.get(key)) for key in ("status_code", "code", "status"))
    implied = 400 if error.get("type") == "invalid_request_error" else 500
    status = next((int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)), implied)
    return _classified(error, status, _message(error) or "It reported an error with no message.")


def _classified(error: Json, status: int, message: str) -> Fault:
    labels = [error.get(key) for key in ("type", "code", "status")]
    details = [detail for detail in _listed(error.get("details")) if isinstance(detail, dict)]
    reasons = [detail.get("reason") or detail.get("error_code") for detail in details]
    signs = " ".join(map(str, [*labels, *reasons, message]))
    by_body = (kind for kind, sign in _SIGNS.items() if re.search(sign, signs, re.I))
    if "rate_limit_exceeded" in labels and status >= 500:
        status = 429  # a stream's error has no status of its own
    by_status = _STATUSES.get(status, "server" if status >= 500 else "bad_request")
    window = _STATED_WINDOW.search(message)
    delays = (_seconds(str(detail.get("retryDelay")).removesuffix("s")) for detail in details)
    # llama.cpp refuses a part with a 500, and OpenRouter with a 404.
    part = next((part for part, sign in _PARTS.items() if re.search(sign, message, re.I)), "")
    return Fault(
        next(by_body, by_status),
        message,
        retry_after=max(delays, default=0) or _wait_in(message),
        window=int(window[1]) if window else None,
        part=part,
    )


def _wait_in(message: str) -> float:
    """A stream's error has no headers, so it words the wait: "try again in 1m11.054s"."""
    stated = _STATED_WAIT.search(message)
    parts = re.findall(rf"([\d.]+) ?({'|'.join(_UNITS)})", stated[1].lower()) if stated else []
    return sum(_seconds(number) * _UNITS[unit] for number, unit in parts)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _error_in(text: str) -> Json:
    try:
        body = next(iter(_listed(json.loads(text))), None)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        return {"message": text}
    return body["error"] if isinstance(body.get("error"), dict) else body


def _message(error: Json) -> str:
    metadata = error.get("metadata")
    upstream = metadata.get("raw") if isinstance(metadata, dict) else None
    keys = ("message", "error", "detail", "type", "code")
    said = next((error[key] for key in keys if error.get(key)), "")
    return ": ".join(_prose(str(part)) for part in (said, upstream) if part)


def _prose(text: str) -> str:
    """Give one line of plain text. Of a web page, that is its title."""
    import html

    text = text[:_MESSAGE_CHARACTERS]
    if re.match(r"\W*<[!?a-z]", text, re.I) or re.search(r"<html|<!doctype", text, re.I):
        title = re.search(r"<(?:title|h1)[^<>]*>([^<>]+)<", text, re.I)
        text = re.sub("[<>]", "", html.unescape(title[1])) if title else "a web page"
    return " ".join(text.split())


def _retry_after(headers: Mapping[str, str]) -> float:
    from email.utils import parsedate_to_datetime

    after = headers.get("retry-after", "")
    waits = [_seconds(after), _seconds(headers.get("retry-after-ms", "")) / 1000]
    with suppress(ValueError, OverflowError):
        waits.append(parsedate_to_datetime(after).timestamp() - time.time())
    return max(waits)


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        return 0
    return max(seconds, 0) if math.isfinite(seconds) else 0
