"""One Zarr array, cut into blocks of rows, with the records that say which blocks count.

Zarr writes the metadata. Chunks are read and written here, because each read must be checked against
its record, and because reading into a reused buffer is several times faster. See docs/format.md.
"""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import google_crc32c
import numpy as np

from actstore.digest import bytes_digest, digest
from actstore.errors import StoreError
from actstore.store.folder import Folder
from actstore.work import io_map, read_map, thread_map

CRC_BYTES = 4
_CHECKED_TOGETHER = 2**28  # bytes
REPAIR = "Run the command that made it again: only what is missing or damaged is recomputed."


def block_rows_for(rows: int) -> int:
    """About 256 blocks: small enough to share out and resume, few enough for a file system.

    A worker holds a block of every layer, so blocks stop growing at 8,192 rows until there are 2,048 of them.
    """

    def power_of_two(blocks: int) -> int:
        return int(2 ** math.ceil(math.log2(max(rows / blocks, 1))))

    return max(1, min(rows, max(256, min(power_of_two(256), 8192), min(power_of_two(2048), 32768))))


def fill_value(dtype: np.dtype) -> Any:
    return {"f": np.nan, "O": "", "b": False, "i": -1, "u": 0}[dtype.kind]


@dataclass
class Record:
    """What is finished: a checksum for each layer and block, and the utterances that were skipped."""

    checksums: dict[int, dict[int, str]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class BlockArray:
    """An array of dims (layer, row, unit), or any array cut along its first dim, which counts as layer 0."""

    folder: Folder
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    block_rows: int
    attrs: dict[str, Any]

    @classmethod
    def open(cls, folder: Folder) -> "BlockArray":
        metadata = folder.read_json("zarr.json")
        if metadata is None:
            raise StoreError(f"{folder} is missing. {REPAIR}")
        dims = tuple(metadata["dimension_names"])
        dtype = np.dtype(object if metadata["data_type"] == "string" else metadata["data_type"])
        block_rows = metadata["chunk_grid"]["configuration"]["chunk_shape"][_row_axis(dims)]
        return cls(folder, dims, tuple(metadata["shape"]), dtype, block_rows, metadata["attributes"])

    def ensure(self) -> "BlockArray":
        """Create the array, unless this very one is there already."""
        with suppress(StoreError):
            if BlockArray.open(self.folder) == self:
                return self
        chunks = (1,) * self.row_axis + self.block_shape
        metadata = _metadata(self.dims, self.shape, self.dtype, chunks) | {"attributes": self.attrs}
        self.folder.remove()
        self.folder.write_json("zarr.json", metadata)
        return self

    @property
    def row_axis(self) -> int:
        return _row_axis(self.dims)

    @property
    def rows(self) -> int:
        return self.shape[self.row_axis]

    @property
    def blocks(self) -> int:
        return math.ceil(self.rows / self.block_rows)

    @property
    def block_shape(self) -> tuple[int, ...]:
        return (self.block_rows, *self.shape[self.row_axis + 1 :])

    def rows_of(self, block: int) -> slice:
        return slice(block * self.block_rows, min((block + 1) * self.block_rows, self.rows))

    def chunk_name(self, layer: int, block: int) -> str:
        index = [layer] * self.row_axis + [block] + [0] * (len(self.block_shape) - 1)
        return "/".join(map(str, ["c", *index]))

    def new_buffer(self) -> np.ndarray:
        """Room for one chunk, and a byte more so that an overlong file shows."""
        return np.empty(math.prod(self.block_shape) * self.dtype.itemsize + CRC_BYTES + 1, np.uint8)

    def read_chunk(self, layer: int, block: int, checksum: str, buffer: np.ndarray) -> np.ndarray:
        """A checked chunk. Numbers are a view of `buffer`."""
        name = self.chunk_name(layer, block)
        is_text = self.dtype.kind == "O"
        try:
            data: Any = self.folder.read(name) if is_text else self.folder.read_into(name, buffer)
        except FileNotFoundError:
            raise StoreError(f"{self.folder}/{name} is missing. {REPAIR}") from None
        if bytes_digest(data) != checksum:
            raise StoreError(f"{self.folder}/{name} is damaged or was replaced: wrong checksum. {REPAIR}")
        values = _text_codec().decode(data[:-CRC_BYTES]) if is_text else data[:-CRC_BYTES].view(self.dtype)
        return np.asarray(values).reshape(self.block_shape)

    def write_chunk(self, layer: int, block: int, values: np.ndarray) -> str:
        """Write a chunk and return its checksum. It does not count until a record names it."""
        if len(values) < self.block_rows:
            padded = np.full(self.block_shape, fill_value(self.dtype), self.dtype)
            padded[: len(values)] = values
            values = padded
        values = np.ascontiguousarray(values, self.dtype)
        data = bytes(_text_codec().encode(values.ravel())) if self.dtype.kind == "O" else values.tobytes()
        data += google_crc32c.value(data).to_bytes(CRC_BYTES, "little")
        self.folder.write(self.chunk_name(layer, block), data)
        return bytes_digest(data)

    def write_block(self, block: int, layers: Mapping[int, np.ndarray], skipped: Mapping[str, str]) -> None:
        """Write one block of some layers, then its completion record. A block has one writer."""
        entry = self._load(f"journal/{block}.json")
        for layer, values in layers.items():
            entry.checksums[layer] = {block: self.write_chunk(layer, block, values)}
        entry.skipped |= skipped
        self._save(f"journal/{block}.json", entry)

    def write_whole(self, values: Any, skipped: Mapping[str, str] | None = None) -> None:
        """Write every block from anything that slices like an array, and finish the array."""

        def write(chunk: tuple[int, int]) -> str:
            layer, block = chunk
            index = (layer, self.rows_of(block)) if self.row_axis else self.rows_of(block)
            return self.write_chunk(layer, block, np.asarray(values[index]))

        layers = range(self.shape[0] if self.row_axis else 1)
        chunks = [(layer, block) for layer in layers for block in range(self.blocks)]
        record = Record({layer: {} for layer in layers}, dict(skipped or {}))
        for (layer, block), checksum in zip(chunks, thread_map(write, chunks), strict=True):
            record.checksums[layer][block] = checksum
        (self.folder / "journal").remove()
        self._save("record.json", record)

    def record(self) -> Record:
        """The finished layers, which are all that readers may see."""
        record = self._load("record.json")
        if not record.checksums:
            raise StoreError(f"{self.folder} is unfinished, or its record is lost. {REPAIR}")
        return record

    def finished_layers(self) -> list[int]:
        return sorted(self._load("record.json").checksums)

    def progress(self) -> Record:
        """The finished layers together with the blocks written since."""
        record = self._load("record.json")
        names = [f"journal/{name}" for name in (self.folder / "journal").names() if name.endswith(".json")]
        for entry in map(self._load, names) if self.folder.is_local else io_map(self._load, names):
            record.skipped |= entry.skipped
            for layer, checksums in entry.checksums.items():
                record.checksums.setdefault(layer, {}).update(checksums)
        return record

    def faults(
        self, record: Record, layers: Iterable[int], executor: Executor | None = None
    ) -> dict[tuple[int, int], str]:
        """Read every chunk of `layers`, and say what is wrong with each (layer, block) that fails."""
        found, written = {}, []
        for layer in layers:
            checksums = record.checksums.get(layer, {})
            for block in range(self.blocks):
                if block in checksums:
                    written.append((layer, block, checksums[block]))
                else:
                    found[layer, block] = f"{self.folder}/{self.chunk_name(layer, block)} is not written yet."
        size = max(1, min(64, _CHECKED_TOGETHER // len(self.new_buffer())))
        jobs = [written[start : start + size] for start in range(0, len(written), size)]
        for damaged in read_map(self._damaged, jobs, executor):
            found |= damaged
        return dict(sorted(found.items()))

    def _damaged(self, chunks: list[tuple[int, int, str]]) -> dict[tuple[int, int], str]:
        found, buffer = {}, self.new_buffer()
        for layer, block, checksum in chunks:
            try:
                self.read_chunk(layer, block, checksum, buffer)
            except StoreError as error:
                found[layer, block] = str(error).removesuffix(f" {REPAIR}")
        return found

    def missing(self, layers: Sequence[int] = (0,), executor: Executor | None = None) -> dict[int, list[int]]:
        """For each block that needs work, the layers it lacks."""
        needed: dict[int, list[int]] = {}
        for layer, block in self.faults(self.progress(), layers, executor):
            needed.setdefault(block, []).append(layer)
        return dict(sorted(needed.items()))

    def finish(self, layers: Iterable[int]) -> Record:
        """Fold the journal into the record, which shows `layers` and any other whole ones to readers."""
        record, journal = self.progress(), self.folder / "journal"
        record.checksums = {
            layer: sums for layer, sums in record.checksums.items() if len(sums) == self.blocks
        }
        if not record.checksums.keys() >= set(layers):
            raise StoreError(f"Blocks that the workers wrote are not in {self.folder}. {REPAIR}")
        if journal.names():
            self._save("record.json", record)
            journal.remove()
        return record

    def _load(self, name: str) -> Record:
        """A record that is absent, unreadable or made for other content vouches for nothing."""
        try:
            saved = self.folder.read_json(name)
        except StoreError:
            saved = None
        if saved is None or saved.get("digest") != self._seal(saved.get("checksums"), saved.get("skipped")):
            return Record()
        checksums = {
            int(layer): {int(block): checksum for block, checksum in blocks.items()}
            for layer, blocks in saved["checksums"].items()
        }
        return Record(checksums, saved["skipped"])

    def _save(self, name: str, record: Record) -> None:
        checksums = {
            str(layer): {str(block): checksum for block, checksum in sorted(blocks.items())}
            for layer, blocks in sorted(record.checksums.items())
        }
        skipped = dict(sorted(record.skipped.items()))
        content = {"checksums": checksums, "skipped": skipped, "digest": self._seal(checksums, skipped)}
        self.folder.write(name, json.dumps(content).encode())

    def _seal(self, checksums: Any, skipped: Any) -> str:
        """Ties a record to its own content and to the array it was written for."""
        return digest(
            self.attrs["fingerprint"], self.shape, self.block_rows, str(self.dtype), checksums, skipped
        )


@lru_cache(16)
def _metadata(
    dims: tuple[str, ...], shape: tuple[int, ...], dtype: np.dtype, chunks: tuple[int, ...]
) -> dict[str, Any]:
    import zarr
    from zarr.codecs import Crc32cCodec

    files: dict[str, Any] = {}
    zarr.create_array(
        zarr.storage.MemoryStore(files),
        shape=shape,
        dtype=str if dtype.kind == "O" else dtype,
        chunks=chunks,
        compressors=Crc32cCodec(),
        fill_value=fill_value(dtype),
        dimension_names=dims,
    )
    return dict(json.loads(files["zarr.json"].to_bytes()))


def _row_axis(dims: tuple[str, ...]) -> int:
    return 1 if dims == ("layer", "row", "unit") else 0


def _text_codec() -> Any:
    from numcodecs import VLenUTF8

    return VLenUTF8()
