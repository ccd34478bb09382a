import json

import pytest

from angelia.core.errors import ConfigError
from angelia.models.local import DEFAULT_MODEL
from angelia.models.local.gguf_header import ModelFacts, read_facts

gguf = pytest.importorskip("gguf")
np = pytest.importorskip("numpy")

CONFIG = {
    "model_type": "llama",
    "vocab_size": 6,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
}
TOKENIZER = {
    "model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]},
    "added_tokens": [{"id": 3, "content": "<end>", "special": True}, {"id": 4, "content": "<tool_call>"}],
    "pre_tokenizer": {"type": "ByteLevel"},
}
SHAPES = {
    "embed_tokens": (6, 32),
    "norm": (32,),
    "layers.0.self_attn.q_proj": (32, 32),
    "layers.0.self_attn.k_proj": (16, 32),
    "layers.0.self_attn.v_proj": (16, 32),
    "layers.0.mlp.down_proj": (32, 40),
}


def shard(names):
    """bfloat16 tensors in which every row holds its own number."""
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name in names:
        values = (np.indices(SHAPES[name])[0].astype("<f4").view("<u4") >> 16).astype("<u2").tobytes()
        offsets = [len(data), len(data := data + values)]
        header[f"model.{name}.weight"] = {"dtype": "BF16", "shape": SHAPES[name], "data_offsets": offsets}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def checkpoint(config=None, tokenizer=None):
    return {
        "config.json": json.dumps(CONFIG | (config or {})).encode(),
        "tokenizer.json": json.dumps(TOKENIZER | (tokenizer or {})).encode(),
        "tokenizer_config.json": b'{"eos_token": "<end>", "chat_template": "{{ messages }}"}',
        "model-00001-of-00002.safetensors": shard(list(SHAPES)[:3]),
        "model-00002-of-00002.safetensors": shard(list(SHAPES)[3:]),
    }


async def test_a_checkpoint_becomes_a_quantised_gguf_file(hub, fetch):
    hub.repos["acme/tiny"] = checkpoint()
    weights = await fetch()
    assert [path.name for path in weights.parent.iterdir()] == ["tiny-Q4_0.gguf"]

    reader, tensors = gguf.GGUFReader(weights), {}
    for tensor in reader.tensors:
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        tensors[tensor.name] = (
            tensor.tensor_type.name,
            values.reshape(len(values), -1).mean(1).round().tolist(),
        )
    rotated = [8 * head + row for head in range(4) for row in (0, 4, 1, 5, 2, 6, 3, 7)]
    assert tensors == {
        "token_embd.weight": ("Q8_0", [*range(6)]),
        "output_norm.weight": ("F32", [*range(32)]),
        "blk.0.attn_q.weight": ("Q4_0", rotated),
        "blk.0.attn_k.weight": ("Q4_0", rotated[:16]),
        "blk.0.attn_v.weight": ("Q4_0", [*range(16)]),
        "blk.0.ffn_down.weight": ("F16", [*range(32)]),  # Its rows are not whole blocks.
    }
    expected = {
        "llama.attention.head_count_kv": 2,
        "tokenizer.ggml.tokens": ["a", "b", "ab", "<end>", "<tool_call>", "[PAD5]"],
        "tokenizer.ggml.token_type": [1, 1, 1, gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED, 5],
        "tokenizer.ggml.merges": ["a b"],
        "tokenizer.ggml.eos_token_id": 3,
        "tokenizer.chat_template": "{{ messages }}",
    }
    assert {key: reader.fields[key].contents() for key in expected} == expected


async def test_the_default_model_is_converted_if_the_ready_one_is_refused(hub, fetch):
    hub.repos[DEFAULT_MODEL] = checkpoint({"model_type": "smollm3"})
    weights = await fetch(f"{DEFAULT_MODEL}:Q8_0")
    assert (weights.name, read_facts(weights)) == ("SmolLM3-3B-Q8_0.gguf", ModelFacts("smollm3", 512))


@pytest.mark.parametrize(
    ("name", "files", "reason"),
    [
        ("acme/tiny", checkpoint({"model_type": "qwen3"}), "its architecture is qwen3"),
        ("acme/tiny", checkpoint({"rope_scaling": {"factor": 8}}), "it uses rope scaling"),
        ("acme/tiny", checkpoint(tokenizer={"pre_tokenizer": None}), "its tokenizer is not"),
        ("acme/tiny:Q6_K", checkpoint(), "the converter writes Q4_0 and Q8_0"),
    ],
)
async def test_an_unsupported_model_costs_no_large_download(hub, fetch, name, files, reason):
    hub.repos["acme/tiny"] = files
    with pytest.raises(ConfigError, match=f"cannot be converted: {reason}"):
        await fetch(name)
    assert [path for path, _ in hub.transfers if not path.endswith(".json")] == []


async def test_a_damaged_checkpoint_is_named_and_removed(hub, fetch, cache):
    hub.repos["acme/tiny"] = checkpoint() | {"model-00002-of-00002.safetensors": shard(["norm"])[:-2]}
    with pytest.raises(ConfigError, match=r"model-00002-of-00002\.safetensors is damaged"):
        await fetch()
    assert list((cache / "models/acme/tiny").iterdir()) == []
