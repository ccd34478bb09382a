"""What a call cost. The price list is slow to load, so it is asked only when dollars are wanted."""

import contextlib
from datetime import UTC, datetime

from angelia.core.messages import Usage
from angelia.core.settings import Price


def at_price(usage: Usage, price: Price) -> float:
    cached_price = price.input if price.cached is None else price.cached
    cached = min(usage.cached, usage.input)
    return ((usage.input - cached) * price.input + cached * cached_price + usage.output * price.output) / 1e6


def listed(usage: Usage, model: str, address: str, time: float) -> float | None:
    """At that provider's list price on that day; for an unknown address, at the maker's. None if unlisted."""
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=usage.input, cache_read_tokens=min(usage.cached, usage.input), output_tokens=usage.output
    )
    when = datetime.fromtimestamp(time, UTC)
    for url in (address, None):
        with contextlib.suppress(LookupError, ValueError):
            found = genai_prices.calc_price(tokens, model, provider_api_url=url, genai_request_timestamp=when)
            return float(found.total_price)
    return None
