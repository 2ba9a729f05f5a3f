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

    def sum_by_label(self, codes: np.ndarray, classes: int, values: Array) -> Array:
        """The product of a one-hot matrix, transposed, with `values`. Row i has ones at `codes[i]`."""
        rows, ones = codes.shape
        if self.name == "cpu":
            parts = np.ones(codes.size, values.dtype), codes.ravel(), np.arange(0, codes.size + 1, ones)
            return scipy.sparse.csc_array(parts, shape=(classes, rows)) @ values
        sums = values.new_zeros((classes, values.shape[1]))
        for column in codes.T:  # unlike index_add_, this adds in a fixed order on a GPU
            sums.index_put_((self.put(column.astype(np.int64)),), values, accumulate=True)
        return sums
