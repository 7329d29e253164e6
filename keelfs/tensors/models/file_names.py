"""How the Hugging Face libraries name a model's files, and which files are no model."""

import re
from collections.abc import Collection

INDEX_SUFFIX = ".index.json"

# A variant goes before the shard's number today, and went after it in older releases.
_SHARD = re.compile(r"(?P<stem>.*)-\d+-of-\d+(-[0-9a-f]+)?(\.[\w-]+)?\.\w+", re.DOTALL)
_VARIANT_INDEX = re.compile(
    r"(?P<stem>.*)\.(?P<suffix>safetensors|bin)"
    r"\.(index\.(?P<new>[^./]+)|(?P<old>[^./]+)\.index)\.json",
    re.DOTALL,
)
_TRAINER_STATE = re.compile(r"(training_args|optimizer|scheduler|scaler|rng_state(_\d+)?)\.\w+")


def is_shard(name: str, stems: Collection[str] | None = None) -> bool:
    """Whether a file is named as a shard is; if `stems` are given, as one of such a model."""
    match = _SHARD.fullmatch(name)
    return match is not None and (stems is None or match["stem"] in stems)


def is_trainer_state(name: str) -> bool:
    """Whether this is what a trainer saves beside a model, in the same format."""
    return _TRAINER_STATE.fullmatch(name) is not None


def single_name(name: str) -> str:
    """For an index, the name that its model has as a single file. Any other name stays."""
    if match := _VARIANT_INDEX.fullmatch(name):
        return f"{match['stem']}.{match['new'] or match['old']}.{match['suffix']}"
    return name.removesuffix(INDEX_SUFFIX)


def forms(single: str) -> list[str]:
    """The names under which a model may lie, the one that wins first."""
    names = [single, single + INDEX_SUFFIX]
    plain, variant = split_variant(single)
    if variant:
        names += [f"{plain}.index.{variant}.json", f"{plain}.{variant}{INDEX_SUFFIX}"]
    return names


def split_variant(single: str) -> tuple[str, str | None]:
    """`model.fp16.safetensors` as `model.safetensors` and `fp16`."""
    match = re.fullmatch(r"(.*[^/])\.([^./]+)(\.[^./]+)", single, re.DOTALL)
    return (match[1] + match[3], match[2]) if match else (single, None)


def with_variant(single: str, variant: str | None) -> str:
    """The inverse of `split_variant`."""
    if variant is None or split_variant(single)[1] == variant:
        return single
    stem, _, suffix = single.rpartition(".")
    return f"{stem}.{variant}.{suffix}"
