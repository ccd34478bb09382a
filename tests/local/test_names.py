import struct
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from angelia.core.errors import ConfigError
from angelia.models.local import find_weights
from angelia.models.local.gguf_header import ModelFacts, read_facts
from angelia.models.local.names import HubName, choose_gguf, gguf_models, parse_model


def test_a_name_is_a_file_here_or_a_model_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert parse_model("a/b") == HubName("a/b")
    assert parse_model("a/b:q8_0") == HubName("a/b", quant="Q8_0")
    assert parse_model("a/b/c.gguf") == HubName("a/b", file="c.gguf")
    assert {parse_model(name) for name in ("c.gguf", "./c.gguf", "~/c.gguf")} == {tmp_path / "c.gguf"}
    (tmp_path / "a/b/c.gguf").mkdir(parents=True)
    assert parse_model("a/b/c.gguf") == tmp_path / "a/b/c.gguf"


@pytest.mark.parametrize("name", ["", "gpt", "a/..", "a/b:", "a/b/c", "a/b/../../c.gguf", "a/b?c", "a/b\n"])
def test_other_names_are_refused(name):
    with pytest.raises(ConfigError, match="is not a model name"):
        parse_model(name)


@pytest.mark.parametrize(
    ("name", "offered", "chosen"),
    [
        ("a/b", "m-Q8_0 m-Q4_0 m-Q4_K_M", "m-Q4_K_M"),
        ("a/b", "m-Q4_0_4_8 m.q8_0", "m.q8_0"),
        ("a/b", "mmproj-F16 imatrix unusual-name", "unusual-name"),
        ("a/b:f16", "m-BF16 model-F16", "model-F16"),
        ("a/b:Q4_K", "m-Q4_K_M", None),
    ],
)
def test_choice_of_quantisation(name, offered, chosen):
    models = gguf_models(f"{stem}.gguf" for stem in offered.split())
    assert choose_gguf(parse_model(name), models) == (chosen and f"{chosen}.gguf")


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("absent.gguf", "absent.gguf does not exist"),
        ("page.gguf", "page.gguf is not a GGUF file"),
        ("", "is not a GGUF file"),
        ("m-00002-of-00002.gguf", "m-00001-of-00002.gguf does not exist"),
    ],
)
def test_a_file_that_is_no_model_is_named(tmp_path, cache, name, complaint):
    (tmp_path / "page.gguf").write_text("<html>")
    (tmp_path / "m-00002-of-00002.gguf").write_text("GGUF")
    with pytest.raises(ConfigError, match=complaint):
        find_weights(str(tmp_path / name), cache)


def string(text):
    return struct.pack("<Q", len(text)) + text.encode()


def header(first=b"\x08\0\0\0" + bytes(8), window=b"\x04\0\0\0\0\x20\0\0"):
    """Each value starts with its type: 4 is uint32, 5 int32, 6 float32, 8 a string and 9 an array."""
    values = {
        "general.name": first,
        "general.tags": struct.pack("<IIQ", 9, 8, 2) + string("a") + string("bc"),
        "vision.context_length": struct.pack("<II", 4, 77),
        "llama.context_length": window,
        "general.architecture": struct.pack("<I", 8) + string("llama"),
    }
    pairs = b"".join(string(key) + value for key, value in values.items())
    return b"GGUF" + struct.pack("<IQQ", 3, 0, len(values)) + pairs


@pytest.fixture(scope="module")
def facts_of(tmp_path_factory):
    path = tmp_path_factory.mktemp("header") / "model.gguf"

    def read(content):
        path.write_bytes(content)
        return read_facts(path)

    return read


def test_the_header_gives_the_window_of_its_own_architecture(facts_of):
    assert facts_of(header()) == ModelFacts("llama", 8192)


DAMAGED = {
    "cut in the last name": header()[:-1],
    "endless string": header(struct.pack("<IQ", 8, 2**63 - 1)),
    "endless nesting": header(struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 5000),
    "no window": header(window=struct.pack("<II", 4, 0)),
    "negative window": header(window=struct.pack("<Ii", 5, -1)),
    "fractional window": header(window=struct.pack("<If", 6, 0.5)),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_header_is_refused(facts_of, damage):
    with pytest.raises(ValueError, match=r"^it"):
        facts_of(DAMAGED[damage])


@given(st.integers(0, len(header())), st.binary(max_size=8), st.booleans())
def test_any_damage_gives_facts_or_a_value_error(facts_of, at, noise, cut):
    with suppress(ValueError):
        facts = facts_of(header()[:at] + noise + (b"" if cut else header()[at + len(noise) :]))
        assert facts.context_length > 0
