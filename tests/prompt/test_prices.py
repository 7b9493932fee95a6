"""Prices from genai-prices, the user's own, and their tiers."""

import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers

from cache_middleware import Price, PromptCache, tenant
from cache_middleware.prompt.prices import PriceList, _converted
from cache_middleware.prompt.tokens import Tokens
from cache_middleware.prompt.usage import currency_of
from tests.prompt.shapes import BEDROCK_CLAUDE, CLAUDE
from tests.prompt.test_usage import PRICE, define_ask, said

DEARER = Price(input=4, output=20, cache_read=0.4, cache_write=5)
SHORT = Tokens(9000, 700, read=5000, written=3000)


def their_usage(tokens):
    names = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
    return genai_prices.Usage(**{f"{n}_tokens": c for n, c in zip(names, tokens, strict=True)})


def their_cost(tokens, model, seller):
    return float(
        genai_prices.calc_price(their_usage(tokens), model, provider_id=seller).total_price
    )


def test_we_price_every_listed_model_as_the_library_does():
    now, tiered = datetime.now(UTC), 0
    for listed in (model.get_prices(now) for seller in providers for model in seller.models):
        price = _converted(listed)
        if price is None or listed.requests_kcount:  # a fee for each request is no token's price
            continue
        tiered += bool(price.above)
        for size in (9000, *price.above, *(start + 1 for start in price.above)):
            tokens = SHORT._replace(input=size, written_long=1000 * price.covers_long_writes)
            theirs = listed.calc_price(their_usage(tokens))["total_price"]
            assert price.cost(tokens) == pytest.approx(float(theirs))
    assert tiered > 20


@pytest.mark.parametrize(
    ("model", "backend", "endpoint", "listing"),
    [
        (CLAUDE, "", "", (CLAUDE, "anthropic")),
        (CLAUDE, "anthropic", "http://gateway.internal", (CLAUDE, "anthropic")),
        (f"anthropic/{CLAUDE}", "", "", (CLAUDE, "anthropic")),
        (f"azure_ai/{CLAUDE}", "azure_ai", "", (CLAUDE, "azure")),
        (BEDROCK_CLAUDE, "anthropic", "", (BEDROCK_CLAUDE, "aws")),
        (f"bedrock/converse/{BEDROCK_CLAUDE}", "bedrock", "", (BEDROCK_CLAUDE, "aws")),
        (
            f"arn:aws:bedrock:us-east-1:1:inference-profile/{BEDROCK_CLAUDE}",
            "bedrock",
            "",
            (BEDROCK_CLAUDE, "aws"),
        ),
        ("openai/responses/gpt-5.4", "openai", "", ("gpt-5.4", "openai")),
        ("deepseek-chat", "openai", "https://api.deepseek.com/v1/", ("deepseek-chat", "deepseek")),
        ("models/gemini-2.5-pro", "", "", ("gemini-2.5-pro", "google")),
        ("openrouter/openai/gpt-4o", "openrouter", "", ("openai/gpt-4o", "openrouter")),
        (
            "openai/gpt-4o",
            "openai",
            "https://openrouter.ai/api/v1/",
            ("openai/gpt-4o", "openrouter"),
        ),
        ("support-deployment", "openai", "https://acme.openai.azure.com/", None),
        ("meta-llama/Llama-3.3-70B-Instruct", "openai", "http://127.0.0.1:8000/v1/", None),
        ("ollama/llama3", "ollama", "", None),
        ("", "", "", None),
    ],
)
def test_a_model_has_its_sellers_price_or_none(model, backend, endpoint, listing):
    price = PriceList({}, "USD").find(model, backend, endpoint)
    assert (price and price.cost(SHORT)) == pytest.approx(listing and their_cost(SHORT, *listing))


def test_money_shows_with_no_set_up(cache, provider):
    ask = define_ask(cache, provider)
    with tenant("acme"):
        ask(said("a")), ask(said("a"))
    [usage], bill = cache.usage(), provider.calls[0].bill
    cost = their_cost(Tokens(bill.input, bill.output, bill.read, bill.written), CLAUDE, "anthropic")
    assert (usage.money_saved_by_hits, usage.currency) == (pytest.approx(cost), "USD")


def test_own_prices_win_and_none_hides_money():
    prices = PriceList({CLAUDE: DEARER, "gpt-*": None}, "USD")
    assert (prices.find(CLAUDE), prices.find("gpt-4o")) == (DEARER, None)


def test_a_tier_prices_the_whole_of_a_longer_request():
    free = Price(input=0, output=0, cache_read=0, cache_write=0)
    price = Price(**vars(PRICE) | {"above": {9000: free, 8000: DEARER}})
    for size, flat in ((8000, PRICE), (8001, DEARER), (9000, DEARER), (9001, free)):
        tokens = SHORT._replace(input=size)
        assert price.cost(tokens) == flat.cost(tokens)
        assert price.cost_without_cache(tokens) == flat.cost_without_cache(tokens)


def test_dollars_are_never_counted_as_another_currency(cache, in_task):
    euros = PromptCache(prices={"own": PRICE}, currency="EUR")
    response = {"usage": {"input_tokens": 5}}
    for prompt_cache, model in ((euros, "own"), (euros, CLAUDE), (PromptCache(), "gpt-4o")):
        in_task(lambda p, m: p.record(response, model=m), prompt_cache, model)
    usages = cache.usage()
    assert {u.model: u.currency for u in usages} == {"own": "EUR", CLAUDE: None, "gpt-4o": "USD"}
    assert (currency_of(usages), currency_of(usages[:1])) == ("EUR+USD", None)


@pytest.mark.parametrize("above", [{0: PRICE}, {"200k": PRICE}, {5: 3}, [PRICE], None])
def test_wrong_tiers_are_refused(above):
    with pytest.raises(ValueError, match="above"):
        Price(**vars(PRICE) | {"above": above})


@pytest.mark.parametrize("currency", ["$", "usd", "", None])
def test_a_wrong_currency_is_refused(currency):
    with pytest.raises(ValueError, match="currency"):
        PromptCache(currency=currency)


@pytest.mark.parametrize("installed", [True, False])
def test_prices_are_read_offline_and_the_library_is_optional(installed):
    program = f"""
import sys
def refuse(event, arguments):
    assert event not in ("socket.connect", "socket.getaddrinfo")
sys.addaudithook(refuse)
if not {installed}:
    sys.modules["genai_prices"] = None
from cache_middleware.prompt.prices import PriceList
assert bool(PriceList({{}}, "USD").find("gpt-4o")) == {installed}
"""
    subprocess.run([sys.executable, "-c", program], check=True)
