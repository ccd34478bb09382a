"""Copy a checkpoint's tokenizer and chat template into a GGUF file."""

from pathlib import Path
from typing import Any

import gguf
import msgspec

from angelia.models.local.checkpoint import Config, UnsupportedError, read_json, read_splitter


class _AddedToken(msgspec.Struct):
    id: int
    content: str
    special: bool = False


class _BytePairs(msgspec.Struct):
    vocab: dict[str, int]
    merges: list[str | tuple[str, str]]


class _Tokenizer(msgspec.Struct):
    model: _BytePairs
    added_tokens: list[_AddedToken] = []
    post_processor: dict[str, Any] | None = None


class _NamedTemplate(msgspec.Struct):
    name: str
    template: str


class _TokenizerConfig(msgspec.Struct):
    eos_token: str | dict[str, Any] | None = None
    chat_template: str | list[_NamedTemplate] | None = None


def add_vocabulary(writer: gguf.GGUFWriter, source: Path, config: Config) -> None:
    tokenizer = read_json(source / "tokenizer.json", _Tokenizer)
    settings = read_json(source / "tokenizer_config.json", _TokenizerConfig)
    tokens, types = _token_table(tokenizer, config.vocab_size)

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(read_splitter(source))
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    merges = tokenizer.model.merges
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_eos_token_id(_end_token(tokens, settings, config))
    if config.bos_token_id is not None:
        writer.add_bos_token_id(config.bos_token_id)
    writer.add_add_bos_token(_prepends_token(tokenizer.post_processor or {}))
    if template := _chat_template(source, settings):
        writer.add_chat_template(template)


def _token_table(tokenizer: _Tokenizer, size: int) -> tuple[list[str], list[gguf.TokenType]]:
    known = {index: (text, gguf.TokenType.NORMAL) for text, index in tokenizer.model.vocab.items()}
    for token in tokenizer.added_tokens:
        # Control tokens are left out of the output, so tags like <tool_call> must not be among them.
        kind = gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
        known[token.id] = (token.content, kind)
    table = [known.get(index, (f"[PAD{index}]", gguf.TokenType.UNUSED)) for index in range(size)]
    return [text for text, _ in table], [kind for _, kind in table]


def _end_token(tokens: list[str], settings: _TokenizerConfig, config: Config) -> int:
    named = settings.eos_token
    text = named.get("content") if isinstance(named, dict) else named
    if text is not None and text in tokens:
        return tokens.index(text)
    match config.eos_token_id:
        case int(index) | [*_, int(index)]:
            return index
    raise UnsupportedError("it names no end-of-text token")


def _prepends_token(processor: dict[str, Any]) -> bool:
    steps = processor.get("processors", [processor])
    return any("SpecialToken" in step["single"][0] for step in steps if step.get("single"))


def _chat_template(source: Path, settings: _TokenizerConfig) -> str | None:
    file = source / "chat_template.jinja"
    if file.exists():
        return file.read_text(encoding="utf-8")
    if isinstance(settings.chat_template, list):
        return next((entry.template for entry in settings.chat_template if entry.name == "default"), None)
    return settings.chat_template
