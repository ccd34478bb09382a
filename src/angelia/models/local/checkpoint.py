"""What a safetensors checkpoint says about itself, and whether the converter can take it."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

# The types that the converter writes, each with a generous size relative to 16-bit weights.
QUANT_SIZE_RATIOS = {"Q4_0": 0.4, "Q8_0": 0.6}

_ARCHITECTURES = ("llama", "smollm3")
_LLAMA3_PATTERN_CORE = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"

T = TypeVar("T")
Count = Annotated[int, msgspec.Meta(gt=0)]


class UnsupportedError(Exception):
    """The message says what the converter cannot take, as a clause."""


class _Family(msgspec.Struct):
    model_type: str = "unknown"


class _Rope(msgspec.Struct):
    rope_type: str = "default"
    rope_theta: float | None = None


class Config(msgspec.Struct):
    model_type: str
    vocab_size: Count
    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Count
    num_attention_heads: Count
    max_position_embeddings: Count
    rms_norm_eps: float
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    hidden_act: str = "silu"
    attention_bias: bool = False
    mlp_bias: bool = False
    rope_theta: float = 10_000.0
    rope_scaling: dict[str, Any] | None = None
    rope_parameters: _Rope = msgspec.field(default_factory=_Rope)
    quantization_config: dict[str, Any] | None = None
    bos_token_id: int | None = None
    eos_token_id: int | list[int] | None = None

    @property
    def key_value_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads


class _SplitStep(msgspec.Struct):
    type: str
    pretokenizers: list["_SplitStep"] = []
    pattern: dict[str, str] = {}


class _Splitting(msgspec.Struct):
    pre_tokenizer: _SplitStep | None = None


def read_json(path: Path, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=shape)
    except msgspec.DecodeError as error:
        raise UnsupportedError(f"its {path.name} is not as expected ({error})") from error


def read_config(source: Path) -> Config:
    family = read_json(source / "config.json", _Family).model_type
    if family not in _ARCHITECTURES:
        raise UnsupportedError(f"its architecture is {family}, not {' or '.join(_ARCHITECTURES)}")
    config = read_json(source / "config.json", Config)
    if config.rope_scaling or config.rope_parameters.rope_type != "default":
        raise UnsupportedError("it uses rope scaling")
    if config.quantization_config:
        raise UnsupportedError("its weights are already quantised")
    if config.attention_bias or config.mlp_bias or config.hidden_act != "silu":
        raise UnsupportedError("its layers differ from plain llama layers")
    return config


def read_splitter(source: Path) -> str:
    """llama.cpp's name for the rule that splits text before byte-pair merging."""
    rule = read_json(source / "tokenizer.json", _Splitting).pre_tokenizer
    steps = (rule.pretokenizers or [rule]) if rule else []
    match [step.type for step in steps]:
        case ["ByteLevel"]:
            return "gpt-2"
        case ["Digits", "ByteLevel"]:
            return "smollm"
        case ["Split", "ByteLevel"] if _LLAMA3_PATTERN_CORE in steps[0].pattern.get("Regex", ""):
            return "llama-bpe"
    raise UnsupportedError("its tokenizer is not a known byte-level BPE")
