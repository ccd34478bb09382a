"""The child process that turns a safetensors checkpoint into a quantised GGUF file, without torch.

It prints `progress DONE TOTAL` lines, and on a known failure `unsupported REASON` or `errno N`.
"""

import math
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import msgspec
import numpy as np
from gguf import GGMLQuantizationType as Quant
from numpy.typing import NDArray

from angelia.models.local.checkpoint import Config, UnsupportedError, read_config
from angelia.models.local.safetensors import map_tensors, to_float32
from angelia.models.local.vocabulary import add_vocabulary

_ROWS_AT_ONCE = 256


class _Tensor(msgspec.Struct):
    name: str
    stored: NDArray[Any]
    quant: Quant

    @property
    def output_bytes(self) -> int:
        return math.prod(gguf.quant_shape_to_byte_shape(self.stored.shape, self.quant))


def convert(source: Path, target: Path, quant: str, report: Callable[[int, int], None]) -> None:
    config = read_config(source)
    tensors = _plan_tensors(source, config, Quant[quant])
    writer = gguf.GGUFWriter(target, config.model_type)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quant}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_dimensions(writer, config)
    add_vocabulary(writer, source, config)
    for tensor in tensors:
        shape = tensor.stored.shape
        writer.add_tensor_info(tensor.name, shape, np.dtype(np.float32), tensor.output_bytes, tensor.quant)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()

    done, total = 0, sum(tensor.output_bytes for tensor in tensors)
    # Written here rather than by the writer, whose error on a full disk has no errno.
    with target.open("ab") as output:
        for tensor in tensors:
            output.write(bytes(-output.tell() % writer.data_alignment))
            values = _in_llama_cpp_order(tensor, config)
            for start in range(0, len(values), _ROWS_AT_ONCE):
                rows = to_float32(values[start : start + _ROWS_AT_ONCE])
                done += output.write(gguf.quantize(rows, tensor.quant).tobytes())
                report(done, total)
        output.write(bytes(-output.tell() % writer.data_alignment))
        output.flush()
        os.fsync(output.fileno())


def _add_dimensions(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_context_length(config.max_position_embeddings)
    writer.add_vocab_size(config.vocab_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.key_value_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(config.head_size)
    writer.add_rope_freq_base(config.rope_parameters.rope_theta or config.rope_theta)


def _plan_tensors(source: Path, config: Config, quant: Quant) -> list[_Tensor]:
    # SmolLM3 names its tensors as llama does.
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    tensors = []
    for shard in sorted(source.glob("*.safetensors")):
        for original, stored in map_tensors(shard).items():
            if original.endswith("rotary_emb.inv_freq"):
                continue  # llama.cpp computes these itself.
            name = names.get_name(original, try_suffixes=(".weight",))
            if name is None:
                raise UnsupportedError(f"its tensor {original} is unknown")
            tensors.append(_Tensor(name, stored, _quant_for(name, stored.shape, quant)))
    return tensors


def _quant_for(name: str, shape: tuple[int, ...], quant: Quant) -> Quant:
    block_size, _ = gguf.GGML_QUANT_SIZES[quant]
    if len(shape) == 1:
        return Quant.F32
    if shape[-1] % block_size:
        return Quant.F16
    # These score the next token, where rounding costs the most.
    if name in ("token_embd.weight", "output.weight"):
        return Quant.Q8_0
    return quant


def _in_llama_cpp_order(tensor: _Tensor, config: Config) -> NDArray[Any]:
    """A checkpoint rotates the two halves of a head together; llama.cpp rotates neighbouring rows."""
    if not tensor.name.endswith(("attn_q.weight", "attn_k.weight")):
        return tensor.stored
    halves = tensor.stored.reshape(-1, 2, config.head_size // 2, config.hidden_size)
    return halves.swapaxes(1, 2).reshape(tensor.stored.shape)


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _print_progress(done: int, total: int) -> None:
    print("progress", done, total, flush=True)


def main() -> None:
    source, target, quant = sys.argv[1:]
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        convert(Path(source), Path(target), quant, _print_progress)
    except UnsupportedError as error:
        sys.exit(f"unsupported {error}")
    except OSError as error:
        sys.exit(f"errno {error.errno}" if error.errno else str(error))


if __name__ == "__main__":
    main()
