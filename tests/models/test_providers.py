import pytest

from angelia.core.errors import ConfigError
from angelia.core.settings import ModelSettings
from angelia.models.providers import choose
from angelia.sdk import Notice
from tests.model_server import say
from tests.support import Events

KEYS = {"OPENAI_API_KEY": "openai-key", "OPENROUTER_API_KEY": "router-key"}
OWN = {"base_url": "http://127.0.0.1:1/v1", "default": "m"}


def test_a_server_comes_before_a_key_and_a_key_before_the_embedded_model():
    assert choose(ModelSettings(**OWN), KEYS).provider.name == "custom"
    assert choose(ModelSettings(), {"OPENAI_API_KEY": "openai-key"}).api_key == "openai-key"
    assert choose(ModelSettings(), {}) is None
    assert choose(ModelSettings(provider="local"), KEYS) is None
    assert choose(ModelSettings(default="mine.gguf"), KEYS) is None


@pytest.mark.parametrize("provider", ["auto", "custom", "openai"])
def test_a_providers_key_goes_to_no_other_address(provider):
    assert choose(ModelSettings(provider=provider, **OWN), KEYS).api_key == ""


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"provider": "opneai"}, "Did you mean openai"),
        ({"provider": "openai"}, "OPENAI_API_KEY"),
        ({"provider": "custom"}, "model.base_url"),
        ({**OWN, "base_url": "localhost:8080"}, "http://localhost:8080/v1"),
        ({**OWN, "default": ""}, "model.default"),
        ({**OWN, "api_key": "${MISSING}"}, "not set"),
        ({**OWN, "default": "${MISSING}"}, "not set"),
        ({**OWN, "api_key": "a\nb"}, "Paste it again"),
    ],
)
def test_a_wrong_setting_is_named(settings, advice):
    with pytest.raises(ConfigError, match=advice):
        choose(ModelSettings(**settings), {})


async def test_ollamas_loaded_window_counts_and_a_silent_cut_is_prevented(
    configure, make_agent, model, workdir
):
    configure(model={"provider": "ollama", "context_length": 131_072})
    loaded = []
    model.pages["/api/ps"] = lambda _: {"models": loaded}
    model.pages["/api/generate"] = lambda posted: (
        loaded.append({"name": f"{posted['model']}:latest", "context_length": 4096}) or {"done": True}
    )
    model.script(say("Hello."))
    chat, events = make_agent().start(folder=workdir), Events()

    assert (await chat.ask("Hi", watch=events)).text == "Hello."
    ending = await chat.ask("word " * 4000)

    assert "4,096" in events.of(Notice)[0].text
    assert "silently cut" in ending.reason
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("path", "page"),
    [
        ("/v1/models", {"data": [{"id": "scripted", "max_model_len": 8192}]}),
        ("/props", {"default_generation_settings": {"n_ctx": 8192}}),
    ],
)
async def test_a_server_nearby_is_asked_for_its_window(configure, make_agent, model, workdir, path, page):
    configure(model={"context_length": None})
    model.pages[path] = page
    model.script(say("Hello."))

    async def window(ctx, _):
        return str(ctx.model.window)

    chat = make_agent(lambda plugin: plugin.command("window", "", window)).start(folder=workdir)
    await chat.ask("Hi")

    assert await chat.command("/window") == "8192"
