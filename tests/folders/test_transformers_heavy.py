"""A real model goes to MinIO and comes back through transformers' `Auto` classes."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import keelfs

NAME = "distilbert/distilgpt2"


def logits(model, tokenizer):
    with torch.no_grad():
        return model(**tokenizer("A keel keeps a ship upright.", return_tensors="pt")).logits


def test_distilgpt2_comes_back_with_equal_logits(minio_place, tmp_path):
    client, url = keelfs.Client(**minio_place.settings, cache_dir=tmp_path), minio_place / "gpt2"
    model, tokenizer = (
        kind.from_pretrained(NAME) for kind in (AutoModelForCausalLM, AutoTokenizer)
    )
    client.write_bytes(f"{url}/model.safetensors", b"an earlier model, which would hide the shards")
    with client.staged(url) as directory:
        model.save_pretrained(directory, max_shard_size="200MB")
        tokenizer.save_pretrained(directory)
    path = client.local(url)
    assert len(list(path.glob("*.safetensors"))) == 2
    again = (kind.from_pretrained(path) for kind in (AutoModelForCausalLM, AutoTokenizer))
    assert torch.equal(logits(*again), logits(model, tokenizer))
    assert client.local(url) == path  # loading has left the copy as it was
