"""Where the algebra runs. Solvers are written once against the array API, for NumPy or PyTorch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from actstore.errors import InputError

Array = Any
"""A NumPy array or a PyTorch tensor, on some `Device`."""


@dataclass(frozen=True)
class Device:
    """ "cpu" is NumPy; "cuda" and "cuda:N" are PyTorch on a GPU; "torch" is PyTorch on the CPU."""

    name: str = "cpu"

    def __post_init__(self) -> None:
        if self.name not in ("cpu", "torch") and self.name.partition(":")[0] != "cuda":
            raise InputError(f"Unknown device {self.name!r}. Use 'cpu', 'cuda' or 'cuda:N'.")

    @property
    def is_gpu(self) -> bool:
        return self.name.startswith("cuda")

    @property
    def torch_name(self) -> str:
        import torch

        if self.is_gpu and not torch.cuda.is_available():
            raise InputError(f"PyTorch sees no GPU here, so it cannot use {self.name!r}. Use device 'cpu'.")
        return self.name if self.is_gpu else "cpu"

    @property
    def xp(self) -> Any:
        if self.name == "cpu":
            return np
        import array_api_compat.torch

        return array_api_compat.torch

    def put(self, values: Any) -> Array:
        return values if self.name == "cpu" else self.xp.asarray(values, device=self.torch_name)

    def get(self, array: Array) -> np.ndarray:
        return np.asarray(array if self.name == "cpu" else array.cpu())

    def cast(self, array: Array, dtype: Any) -> Array:
        """`dtype` is NumPy's, or that of another array on this device."""
        name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
        return self.xp.astype(array, getattr(self.xp, name), copy=False)

    def zeros(self, shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
        if self.name == "cpu":
            return np.zeros(shape, dtype)
        return self.xp.zeros(shape, dtype=getattr(self.xp, np.dtype(dtype).name), device=self.torch_name)


class LabelSums:
    """Sums rows for each class that occurs: a one-hot matrix, transposed, times the rows.

    Row i belongs to each of the classes `codes[i]`.
    """

    def __init__(self, codes: np.ndarray, dtype: np.dtype, device: Device) -> None:
        classes, places = np.unique(codes, return_inverse=True)
        self.classes, self._device = classes.astype(np.int64), device
        if device.name == "cpu":
            parts = np.ones(codes.size, dtype), places.ravel(), np.arange(0, codes.size + 1, codes.shape[1])
            self._matrix = scipy.sparse.csc_array(parts, shape=(len(classes), len(codes))).tocsr()
        else:
            self._places = device.put(places.reshape(codes.shape).T.copy())

    def __call__(self, values: Array) -> Array:
        if self._device.name == "cpu":
            return self._matrix @ values
        sums = values.new_zeros((len(self.classes), values.shape[1]))
        for places in self._places:  # unlike index_add_, this adds in a fixed order on a GPU
            sums.index_put_((places,), values, accumulate=True)
        return sums
