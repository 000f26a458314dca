"""Small synthetic models, laid out as those on the Hugging Face hub are."""

import json

import pytest
import torch
from safetensors.torch import save_file

from gatewise import GatewiseError
from gatewise.data.text.hub import read_embeddings, read_tokenizer

TABLE = torch.linspace(-2, 2, 12).view(4, 3)
OTHERS = (
    "embeddings.position_embeddings.weight embeddings.token_type_embeddings.weight wpe.weight "
    "pos.embedding.weight lm_head.weight embed_out.weight lm_head.embedding.weight "
    "vision_model.embeddings.weight embeddings.LayerNorm.weight"
).split()


def saved(folder, tensors, name="model.safetensors"):
    """With tables of other things that have the same shape."""
    save_file({other: torch.ones(4, 3) for other in OTHERS} | tensors, folder / name)
    return str(folder)


@pytest.mark.parametrize(
    "name",
    [
        "bert.embeddings.word_embeddings.weight",
        "gpt_neox.embed_in.weight",
        "transformer.word_embedding.weight",
        "text_model.embeddings.token_embedding.weight",
        "backbone.embeddings.weight",
        "transformer.wte.weight",
        "embedding.weight",
        "embeddings",
    ],
)
def test_the_token_table_is_found_under_its_many_names(name, tmp_path):
    assert read_embeddings(saved(tmp_path, {name: TABLE}), 4).tolist() == TABLE.tolist()


def test_the_encoders_table_comes_before_the_decoders(tmp_path):
    tensors = {"decoder.embed_tokens.weight": -TABLE, "encoder.embed_tokens.weight": TABLE}
    assert read_embeddings(saved(tmp_path, tensors), 4).tolist() == TABLE.tolist()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions(dtype, tmp_path):
    folder = saved(tmp_path, {"model.embed_tokens.weight": TABLE.to(dtype)})
    assert read_embeddings(folder, 4).tolist() == TABLE.to(dtype).tolist()


def test_tokens_of_model2vec_share_rows_and_have_weights(tmp_path):
    tensors = {
        "embeddings": torch.tensor([[1, 2], [3, -4]], dtype=torch.int8),
        "mapping": torch.tensor([1, 0, 1]),
        "weights": torch.tensor([1, 2, 0.5]),
    }
    assert read_embeddings(saved(tmp_path, tensors), 3).tolist() == [[3, -4], [2, 4], [1.5, -2]]


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({}, "no tensor .* is named as token embeddings"),
        ({"wte.weight": TABLE[:3]}, "3 embeddings for the 4 tokens"),
        ({"wte.weight": TABLE.to(torch.int8)}, "I8 .* quantised"),
        ({"wte.weight": TABLE[0]}, "not a matrix"),
        ({"wte.weight": TABLE / 0}, "not all finite"),
    ],
)
def test_a_table_that_will_not_do_is_refused(tensors, cause, tmp_path):
    with pytest.raises(GatewiseError, match=cause):
        read_embeddings(saved(tmp_path, tensors), 4)


def test_missing_and_damaged_files_are_named(tmp_path):
    with pytest.raises(GatewiseError, match=r"no tokenizer\.json.*older tokenizer"):
        read_tokenizer(str(tmp_path))
    with pytest.raises(GatewiseError, match=r"no model\.safetensors.*pickle"):
        read_embeddings(str(tmp_path), 4)
    save_file({"wte.weight": TABLE}, file := tmp_path / "model.safetensors")
    for content in (file.read_bytes()[:-4], b"version https://git-lfs", b""):
        file.write_bytes(content)
        with pytest.raises(GatewiseError, match="is damaged"):
            read_embeddings(str(tmp_path), 4)


def test_only_the_shard_with_the_table_is_fetched(tmp_path, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    shards = dict.fromkeys(OTHERS, "1.safetensors") | {"embed_tokens.weight": "2.safetensors"}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    saved(tmp_path, {}, "1.safetensors")
    saved(tmp_path, {"embed_tokens.weight": TABLE}, "2.safetensors")
    fetched = []

    def download(model, name):
        if model != "team/encoder" or not (tmp_path / name).exists():
            raise OSError("404 Client Error\nmore")
        fetched.append(name)
        return str(tmp_path / name)

    monkeypatch.setattr(hub, "hf_hub_download", download)
    for source in ("team/encoder", str(tmp_path)):
        assert read_embeddings(source, 4).tolist() == TABLE.tolist()
    assert fetched == ["model.safetensors.index.json", "2.safetensors"]
    with pytest.raises(GatewiseError, match=r"could not be fetched.*\(404 Client Error\)"):
        read_embeddings("team/other", 4)
