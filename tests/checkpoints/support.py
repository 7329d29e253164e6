"""What the tests of `Checkpoints` share."""

import collections
import sys

import numpy as np


def same(actual, expected):
    """Assert equal types and values, down to the bits of every number."""
    assert type(actual) is type(expected)
    torch = sys.modules.get("torch")
    if isinstance(expected, dict):
        same(list(actual.items()), list(expected.items()))
        for name in "default_factory", "_metadata":
            assert getattr(actual, name, None) == getattr(expected, name, None)
    elif isinstance(expected, list | tuple | collections.deque):
        assert getattr(actual, "maxlen", None) == getattr(expected, "maxlen", None)
        for pair in zip(actual, expected, strict=True):
            same(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tobytes() == expected.tobytes()
    elif torch and isinstance(expected, torch.Tensor):
        assert actual.requires_grad == expected.requires_grad
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    elif isinstance(expected, float | complex):
        assert repr(actual) == repr(expected)
    else:
        assert actual == expected


def files_below(place):
    return [info.url.removeprefix(place.url + "/") for info in place.client.find(place.url)]
