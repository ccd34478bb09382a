"""What the runtime knows of a model, whatever its wire format."""

from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from angelia.core.entries import Reply, ToolResult, UserMessage
from angelia.core.events import Live
from angelia.core.messages import Json, ToolSpec, Usage
from angelia.core.settings import Price

Message = UserMessage | Reply | ToolResult
BYTES_PER_TOKEN = 4  # a rough mean, for where no server has counted

Emit = Callable[[Live], None]


class Endpoint(Struct, frozen=True, kw_only=True):
    """One model on one server."""

    model: str
    base_url: str
    api_key: str = ""
    window: int
    max_tokens: int | None = None
    output_limit_field: str = "max_tokens"
    tool_options: Json = {}  # more fields for a request that offers tools
    price: Price | None = None  # None: ask the server, or the price list
    first_token_timeout: float
    stall_timeout: float
    nearby: bool = False  # it runs on the user's own hardware: slow to start, and one request at a time
    truncates: bool = False  # it cuts an overlong prompt without saying so


class Transcript:
    """A request's content. Messages are only ever added, so each is encoded once."""

    def __init__(self, system: str = "", tools: list[ToolSpec] | None = None) -> None:
        self.system = system
        self.tools = tools or []
        self.examples: list[Message] = []
        self.messages: list[Message] = []
        self.wants_call = False
        self.encoded: dict[str, list[bytes]] = {}  # each codec's own, by its name


class RawCall(Struct):
    """A call as it came off the wire, before any repair."""

    id: str = ""
    name: str = ""
    arguments: str = ""


class Completion(Struct, frozen=True):
    text: str
    reasoning: str
    calls: list[RawCall]
    cut_off: bool
    usage: Usage
    usd: float | None = None  # if the server says what it charged


class Meter(Struct):
    """How far an attempt got, for the ledger to know even if it fails."""

    written: int = 0  # characters of text, reasoning and calls


class Model(Protocol):
    name: str
    description: str  # for people: which model, and where
    weak: bool  # without examples and reminders, it talks about tools instead of calling them

    async def endpoint(self, emit: Emit) -> Endpoint:
        """Where it is served now. This may start the server."""

    async def complete(
        self, endpoint: Endpoint, transcript: Transcript, emit: Emit, meter: Meter
    ) -> Completion:
        """One attempt, streamed. Raises `ModelError`."""

    async def close(self) -> None: ...
