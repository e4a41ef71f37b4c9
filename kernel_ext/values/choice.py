"""Which providers a conversation uses, and how they are doing."""

from kernel_ext.values.base import Free, Json, Value


class Choice(Value, frozen=True):
    """What `%provider` has set. The settings decide whatever is left unset here."""

    primary: str | None = None  # NAME or NAME:MODEL
    fallbacks: tuple[str, ...] | None = None
    definitions: dict[str, Json] = {}  # shaped like `Providers.definitions`


class ProviderReport(Value, frozen=True):
    """One row of `%provider`, `%provider list` or `%provider check`."""

    name: str
    model: str
    dialect: str
    url: Free[str]
    ok: bool
    status: Free[str]  # "ready", "set GROQ_API_KEY", "cooling down for 40 s: HTTP 530"
    caveat: Free[str] = ""  # what to know of an outside agent before its first turn
