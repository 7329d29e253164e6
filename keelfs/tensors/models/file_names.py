"""What a file's name tells: its format, its variant, and whether it is a shard or no model."""

import posixpath
import re
from collections.abc import Collection

from keelfs import urls

FORMATS = ("safetensors", "pytorch", "npy", "npz", "tensorflow")
SUFFIXES = {
    ".safetensors": "safetensors",
    ".npy": "npy",
    ".npz": "npz",
    **dict.fromkeys((".pt", ".pth", ".bin", ".ckpt"), "pytorch"),
    ".index": "tensorflow",
}
INDEX_SUFFIX = ".index.json"

# A variant goes before the shard's number today, and went after it in older releases.
_SHARD = re.compile(r"(?P<stem>.*)[-_]\d+-of-\d+(-[0-9a-f]+)?(\.[\w-]+)?\.\w+", re.DOTALL)
_VARIANT_INDEX = re.compile(
    r"(?P<stem>.*)\.(?P<suffix>safetensors|bin)"
    r"\.(index\.(?P<new>[^./]+)|(?P<old>[^./]+)\.index)\.json",
    re.DOTALL,
)
# What transformers' Trainer, accelerate, DeepSpeed and Megatron save beside a model.
_TRAINER_STATE = re.compile(
    r"(rank\d+-of-\d+-)?"
    r"(training_args|optimizer|scheduler|scaler|sampler|rng_state|dl_state_dict|user_content)"
    r"(_\d+)?(_rank\d+)?\.\w+|\w+_optim_states\.pt|distrib_optim\.pt"
)


def suffix_of(url: str) -> str:
    """The suffix in lower case; none for a URL that ends with a slash."""
    return "" if url.endswith("/") else posixpath.splitext(urls.basename(url))[1].lower()


def format_by_name(url: str) -> str | None:
    if url.lower().endswith((".pth.tar", ".pt.tar")):  # never archives, despite the name
        return "pytorch"
    return SUFFIXES.get(suffix_of(url))


def is_shard(name: str, stems: Collection[str] | None = None) -> bool:
    """Whether a file is named as a shard is; if `stems` are given, as one of such a model."""
    match = _SHARD.fullmatch(name)
    return match is not None and (stems is None or match["stem"] in stems)


def is_stray(name: str) -> bool:
    """Whether this is a trainer's state or a hidden file, such as macOS's `._model.bin`."""
    return name.startswith(".") or _TRAINER_STATE.fullmatch(name) is not None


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
        names += [variant_index(single), f"{plain}.{variant}{INDEX_SUFFIX}"]
    return names


def variant_index(single: str) -> str:
    """The index that transformers and diffusers write for the shards of a variant."""
    return "{}.index.{}.json".format(*split_variant(single))


def split_variant(single: str) -> tuple[str, str | None]:
    """`model.fp16.safetensors` as `model.safetensors` and `fp16`."""
    match = re.fullmatch(r"(.*[^/])\.([^./]+)(\.[^./]+)", single, re.DOTALL)
    return (match[1] + match[3], match[2]) if match else (single, None)


def with_variant(single: str, variant: str) -> str:
    """The inverse of `split_variant`."""
    stem, _, suffix = single.rpartition(".")
    return single if split_variant(single)[1] == variant else f"{stem}.{variant}.{suffix}"


def check_choices(format: str | None, variant: str | None) -> None:
    if format is not None and format not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}; not {format!r}")
    if variant is not None and not re.fullmatch(r"[\w-]+", variant):
        raise ValueError(f"variant must be a word such as 'fp16', not {variant!r}")
