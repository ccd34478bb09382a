"""Get a GGUF file from a hub repository: a ready one if there is one, else by converting."""

import asyncio
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from angelia.core.errors import AngeliaError, ConfigError
from angelia.models.local.checkpoint import QUANT_SIZE_RATIOS, UnsupportedError, read_config, read_splitter
from angelia.models.local.children import check_installed, child_command, child_environment, describe_exit
from angelia.models.local.hub import Hub, HubFile, HubRefusedError
from angelia.models.local.names import DEFAULT_MODEL, HubName, choose_gguf, gguf_models, split_parts
from angelia.models.local.progress import Report

_READY_DEFAULT_REPO = "ggml-org/SmolLM3-3B-GGUF"
_SOURCE_FOLDER = ".safetensors"
_REQUIRED_DESCRIPTIONS = ("config.json", "tokenizer.json", "tokenizer_config.json")
_SPARE_BYTES = 100_000_000


async def download_model(name: HubName, models: Path, report: Report, variables: Mapping[str, str]) -> Path:
    async with Hub(report, variables) as hub:
        if name.repo == DEFAULT_MODEL and (weights := await _try_ready_default(hub, name, models)):
            return weights
        files = await hub.list_files(name.repo)
        if name.file or gguf_models(files):
            return await _download_gguf(hub, name, files, models / name.repo)
        try:
            return await _download_and_convert(hub, name, files, models / name.repo, report)
        except UnsupportedError as error:
            _remove_source(models / name.repo)
            raise ConfigError(
                f"{name.repo} has no GGUF file and cannot be converted: {error}. "
                "Name a repository of GGUF files instead; their names usually end in -GGUF."
            ) from error


async def _try_ready_default(hub: Hub, name: HubName, models: Path) -> Path | None:
    """The ready file is a third of the publisher's download, but not every mirror carries it."""
    ready = HubName(_READY_DEFAULT_REPO, name.quant, name.file)
    try:
        weights = await _download_gguf(hub, ready, await hub.list_files(ready.repo), models / ready.repo)
    except HubRefusedError:
        return None
    _remove_source(models / name.repo)
    return weights


async def _download_gguf(hub: Hub, name: HubName, files: dict[str, HubFile], folder: Path) -> Path:
    available = gguf_models(files)
    chosen = choose_gguf(name, available)
    if chosen is None:
        raise HubRefusedError(
            f"{name.repo} has no {name.file or name.quant or 'GGUF file'}. "
            f"Its GGUF files: {', '.join(available) or 'none'}."
        )
    parts = split_parts(chosen)
    if absent := [part for part in parts if part not in files]:
        raise HubRefusedError(f"{name.repo} lacks {absent[0]}, a part of the model.")
    _require_space(folder, sum(files[part].bytes_missing(folder) for part in parts))
    for part in parts:
        await hub.download(name.repo, files[part], folder)
    return folder / chosen


async def _download_and_convert(
    hub: Hub, name: HubName, files: dict[str, HubFile], folder: Path, report: Report
) -> Path:
    quant = name.quant or "Q4_0"
    shards = [file for path, file in files.items() if _is_shard(path)]
    if not shards:
        raise UnsupportedError("it has no safetensors weights")
    if absent := [path for path in _REQUIRED_DESCRIPTIONS if path not in files]:
        raise UnsupportedError(f"it has no {absent[0]}")
    if quant not in QUANT_SIZE_RATIOS:
        raise UnsupportedError(f"the converter writes {' and '.join(QUANT_SIZE_RATIOS)}, not {quant}")

    source = folder / _SOURCE_FOLDER
    weights = folder / f"{folder.name}-{quant}.gguf"
    if not weights.exists():
        check_installed()
        # The small files come first, so that an unsupported model costs no large download.
        for path in (*_REQUIRED_DESCRIPTIONS, "chat_template.jinja"):
            if path in files:
                await hub.download(name.repo, files[path], source)
        read_config(source)
        read_splitter(source)

        converted_bytes = int(sum(shard.size for shard in shards) * QUANT_SIZE_RATIOS[quant])
        _require_space(folder, converted_bytes + sum(shard.bytes_missing(source) for shard in shards))
        for shard in shards:
            await hub.download(name.repo, shard, source)
        await _convert(source, weights, quant, report)
    _remove_source(folder)
    return weights


async def _convert(source: Path, weights: Path, quant: str, report: Report) -> None:
    draft = source / "converted.part"
    # The child ends when its standard input closes, which it does even if this process is killed.
    process = await asyncio.create_subprocess_exec(
        *child_command("convert", str(source), str(draft), quant),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        env=child_environment(),
        start_new_session=True,
    )
    assert process.stdin and process.stdout
    complaint = "no message"
    try:
        async for line in process.stdout:
            match line.decode(errors="replace").strip().split(" "):
                case ["progress", done, total]:
                    report(f"Converting to {weights.name}", int(done), int(total))
                case ["unsupported", *reason]:
                    raise UnsupportedError(" ".join(reason))
                case ["errno", number]:
                    raise OSError(int(number), os.strerror(int(number)))
                case words:
                    complaint = " ".join(words)
        if returncode := await process.wait():
            raise AngeliaError(f"Making {weights.name} failed ({describe_exit(returncode)}): {complaint}")
        draft.replace(weights)
    finally:
        process.stdin.close()
        await process.communicate()
        draft.unlink(missing_ok=True)


def _is_shard(path: str) -> bool:
    return path.startswith("model") and path.endswith(".safetensors") and "/" not in path


def _remove_source(folder: Path) -> None:
    shutil.rmtree(folder / _SOURCE_FOLDER, ignore_errors=True)


def _require_space(folder: Path, needed: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if needed and free < needed + _SPARE_BYTES:
        raise AngeliaError(
            f"The model needs {(needed + _SPARE_BYTES) / 1e9:.1f} GB in {folder}, and {free / 1e9:.1f} GB "
            "is free. Free some space, or set ANGELIA_CACHE to a folder on another disk."
        )
