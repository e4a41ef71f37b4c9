"""What a request cost and what context a model has, where the `prices` extra knows."""

import threading
from functools import partial

import anyio

from kernel_ext.providers.endpoint import Endpoint
from kernel_ext.values.base import Json
from kernel_ext.values.messages import Usage

_GPT_ANSWER_TOKENS = 128_000  # which OpenAI sets aside in its larger windows
# The price list takes most of a second to import. After that, a thread costs more than a look-up.
_loaded = threading.Event()


async def cost(endpoint: Endpoint, usage: Usage, cache_write_tokens: int) -> float | None:
    """Give US dollars, or None for "unknown"."""
    if endpoint.managed:
        return 0.0
    if not endpoint.price_as or not usage.tokens:
        return None
    look_up = partial(_look_up, endpoint, usage, cache_write_tokens)
    if _loaded.is_set():
        return look_up()
    price = await anyio.to_thread.run_sync(look_up, abandon_on_cancel=True)
    _loaded.set()
    return price


def _look_up(endpoint: Endpoint, usage: Usage, cache_write_tokens: int) -> float | None:
    try:
        import genai_prices

        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=cache_write_tokens,
        )
        price = genai_prices.calc_price(counts, endpoint.model, provider_id=endpoint.price_as)
    except (ImportError, LookupError, ValueError):
        return None
    # A model that is listed without a price comes out as 0.
    return float(price.total_price) or None


async def limits(endpoint: Endpoint) -> Json:
    if not endpoint.price_as:
        return {}
    context = await anyio.to_thread.run_sync(_context_of, endpoint, abandon_on_cancel=True)
    if context and context > 2 * _GPT_ANSWER_TOKENS and "gpt-" in endpoint.model:
        context -= _GPT_ANSWER_TOKENS
    return {"context_tokens": context} if context else {}


def _context_of(endpoint: Endpoint) -> int | None:
    try:
        from genai_prices.data_snapshot import get_snapshot

        _, model = get_snapshot().find_provider_model(endpoint.model, None, endpoint.price_as, None)
    except (ImportError, LookupError):
        return None
    return model.context_window
