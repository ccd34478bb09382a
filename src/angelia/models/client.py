"""The two kinds of `Model`: one that a server offers, and the embedded one."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from msgspec.structs import replace

from angelia.core.errors import ConfigError
from angelia.core.events import Notice, Progress
from angelia.core.settings import ModelSettings, Price, Settings
from angelia.models import chat, discovery
from angelia.models.base import BYTES_PER_TOKEN, Completion, Emit, Endpoint, Meter, Transcript
from angelia.models.errors import ModelError
from angelia.models.http import Http
from angelia.models.providers import LOCAL, Choice, is_nearby

ASSUMED_WINDOW = 128_000
NEARBY_FIRST_TOKEN_SECONDS = 1800  # a CPU may read a long prompt for many minutes
HOSTED_FIRST_TOKEN_SECONDS = 600  # reasoning models think unseen
STALL_SECONDS = 120

_FREE = Price(0, 0)

Consent = Callable[[str], Awaitable[bool]]


class _ChatModel:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._http = Http()

    async def complete(
        self, endpoint: Endpoint, transcript: Transcript, emit: Emit, meter: Meter
    ) -> Completion:
        body = chat.encode_request(endpoint, transcript)
        share = len(body) / BYTES_PER_TOKEN / endpoint.window
        size = f"about {len(body) // BYTES_PER_TOKEN:,} tokens for a window of {endpoint.window:,}"
        if endpoint.truncates and share > 1:
            raise ModelError("overflow", f"The server would silently cut this request: {size}")
        stream = chat.ChatStream(emit, meter)
        done = await self._http.stream(endpoint, chat.PATH, body, stream.feed)
        if completion := stream.finish(done=done):
            return completion
        if share > 0.85:
            raise ModelError(
                "overflow", f"The server sent an empty stream, most likely over the size: {size}"
            )
        raise ModelError("transient", "The model's server sent an empty stream")

    async def close(self) -> None:
        await self._http.close()

    def _timeouts(self, nearby: bool) -> tuple[float, float]:
        first = NEARBY_FIRST_TOKEN_SECONDS if nearby else HOSTED_FIRST_TOKEN_SECONDS
        # Some servers nearby send nothing while the model writes a long call.
        stall = first if nearby else STALL_SECONDS
        return self._settings.first_token_timeout or first, self._settings.stall_timeout or stall


class ServedModel(_ChatModel):
    weak = False

    def __init__(self, settings: ModelSettings, choice: Choice) -> None:
        super().__init__(settings)
        self.name = choice.model
        self.description = f"{choice.model} at {choice.base_url.partition('?')[0].rpartition('@')[2]}"
        self._choice = choice
        self._endpoint: Endpoint | None = None

    async def endpoint(self, emit: Emit) -> Endpoint:
        self._endpoint = self._endpoint or await self._discover(emit)
        return self._endpoint

    async def _discover(self, emit: Emit) -> Endpoint:
        choice, nearby = self._choice, is_nearby(self._choice.base_url)
        first, stall = self._timeouts(nearby)
        return Endpoint(
            model=choice.model,
            base_url=choice.base_url,
            api_key=choice.api_key,
            window=await self._find_window(nearby, emit),
            max_tokens=self._settings.max_tokens,
            output_limit_field=choice.provider.output_limit_field,
            first_token_timeout=first,
            stall_timeout=stall,
            nearby=nearby,
            price=self._settings.price or (_FREE if choice.provider.ollama_api and nearby else None),
            truncates=choice.provider.ollama_api,
        )

    async def _find_window(self, nearby: bool, emit: Emit) -> int:
        configured = self._settings.context_length
        if self._choice.provider.ollama_api and (
            loaded := await discovery.loaded_by_ollama(self._http, self._choice)
        ):
            if loaded < (configured or 16_384):
                advice = "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH for longer work."
                emit(
                    Notice(f"Ollama has loaded {self.name} with a window of only {loaded:,} tokens. {advice}")
                )
            return min(loaded, configured or loaded)
        return configured or (nearby and await discovery.served(self._http, self._choice)) or ASSUMED_WINDOW


class EmbeddedModel(_ChatModel):
    """llama.cpp in a child process. Choosing `provider: local` is consent to download its weights."""

    weak = True

    def __init__(
        self, settings: Settings, cache: Path, variables: Mapping[str, str], consent: Consent | None
    ) -> None:
        from angelia.models import local

        super().__init__(settings.model)
        self.name = settings.model.default or local.DEFAULT_MODEL
        self.description = f"{self.name} on this machine"
        self._local = settings.local
        self._cache = cache
        self._variables = variables
        self._consent = consent
        self._weights: Path | None = None

    async def endpoint(self, emit: Emit) -> Endpoint:
        from angelia.models import local

        def report(label: str, done: int, total: int) -> None:
            emit(Progress(label, done, total))

        if self._weights is None:
            self._weights = await self._obtain_weights(report)
        server = await local.ensure_server(
            self._weights,
            self._cache,
            context_length=self._settings.context_length,
            threads=self._local.threads,
            idle_seconds=self._local.idle_minutes * 60,
            report=report,
        )
        first, stall = self._timeouts(nearby=True)
        return Endpoint(
            model=self.name,
            base_url=server.base_url,
            api_key=server.api_key,
            window=server.context_length,
            max_tokens=self._settings.max_tokens or 2048,  # a small model that rambles would fill the window
            price=_FREE,
            tool_options=server.tool_options,
            first_token_timeout=first,
            stall_timeout=stall,
            nearby=True,
        )

    async def complete(
        self, endpoint: Endpoint, transcript: Transcript, emit: Emit, meter: Meter
    ) -> Completion:
        # Our template then begins the call. Under `tool_choice: required`, a model may ramble instead.
        if transcript.wants_call:
            options = {**endpoint.tool_options, "chat_template_kwargs": {"open_call": True}}
            endpoint = replace(endpoint, tool_options=options)
        return await super().complete(endpoint, transcript, emit, meter)

    async def _obtain_weights(self, report: Callable[[str, int, int], None]) -> Path:
        from angelia.models import local

        chosen = self._settings.provider.strip().lower() == LOCAL
        others = "For another model, set OPENROUTER_API_KEY, OPENAI_API_KEY or config.yaml's model.base_url."
        try:
            local.check_installed()
        except ConfigError as error:
            raise ConfigError(str(error) if chosen else f"No model is set up. {error} {others}") from None
        if weights := local.find_weights(self.name, self._cache):
            return weights
        size = " (2 to 6 GB, once)" if self.name == local.DEFAULT_MODEL else ""
        question = f"No model is set up. Download {self.name}{size} to run on this machine?"
        if not chosen and not (self._consent and await self._consent(question)):
            raise ConfigError(f"No model is set up. Pass --yes to download {self.name}{size}. {others}")
        return await local.fetch_weights(self.name, self._cache, report, self._variables)
