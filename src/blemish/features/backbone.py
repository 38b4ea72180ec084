"""A converted backbone: everything needed to extract features without torch or network access."""

from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

from blemish.features.texture import TEXTURE_BLOCKS
from blemish.io.archive import Archive, open_archive, serialize_array

# The schema: each field, and its key in the manifest or its archive member.
MANIFEST_KEYS = {
    "name": "name",
    "source": "source",
    "image_size": "size",
    "tile_size": "tile",
    "size_step": "size_step",
    "stride": "stride",
    "patch_dimension": "patch_width",
    "block_dimensions": "widths",
    "has_texture_statistics": "grain",
    "shares_pass": "shares_pass",
}
ARRAY_MEMBERS = {
    "reference_input": "backbone/probe_input.npy",
    "reference_output": "backbone/probe_output.npy",
    "blank_descriptors": "backbone/blanks.npy",
}
BINARY_MEMBERS = {
    "xml": "backbone/network.xml",
    "weights": "backbone/network.bin",
    "torch_state": "backbone/state.safetensors",
}


@dataclass(frozen=True, eq=False)
class Backbone:
    """A frozen network in OpenVINO IR with two outputs: an image descriptor and a grid of patch features.

    The descriptor is a concatenation of unit vectors of `block_dimensions`, followed by any texture
    statistics. Each cell of `stride` pixels has a unit vector of `patch_dimension`.

    With `shares_pass`, the descriptor of a frame comes from the pass that gives its patches.
    """

    name: str
    source: str
    image_size: int  # the side to which an image is resized for its descriptor
    tile_size: int
    size_step: int  # input sides must be multiples of this
    stride: int
    patch_dimension: int
    block_dimensions: list[int]
    has_texture_statistics: bool
    xml: bytes
    weights: bytes
    reference_input: np.ndarray  # (image_size, image_size, 3)
    reference_output: np.ndarray  # its descriptor, from torch in float32
    blank_descriptors: np.ndarray  # of frames that show nothing
    torch_state: bytes = b""  # safetensors, if it was trained on a source set
    shares_pass: bool = False

    @property
    def blocks(self) -> list[tuple[int, float]]:
        """The dimension and weight of each block of a descriptor."""
        network_blocks = [(dimension, 1.0) for dimension in self.block_dimensions]
        return network_blocks + (TEXTURE_BLOCKS if self.has_texture_statistics else [])

    def get_embeddings(self, descriptors: np.ndarray) -> np.ndarray:
        """Return the network's blocks of (N, D) `descriptors` as unit vectors."""
        embeddings = descriptors[:, : sum(self.block_dimensions)].astype(np.float32)
        return embeddings / np.float32(len(self.block_dimensions) ** 0.5)

    def average_descriptors(self, descriptors: list[np.ndarray]) -> np.ndarray:
        """Return the mean of the network's `descriptors` of several tiles, with unit-length blocks."""
        mean = np.stack(descriptors).sum(0) / len(descriptors)
        blocks = [mean[start:stop] for start, stop in pairwise(accumulate(self.block_dimensions, initial=0))]
        return np.concatenate([block / np.maximum(np.linalg.norm(block), 1e-6) for block in blocks])

    def get_manifest(self) -> dict[str, Any]:
        return {key: getattr(self, name) for name, key in MANIFEST_KEYS.items()}

    def get_members(self) -> dict[str, bytes]:
        binaries = {member: getattr(self, name) for name, member in BINARY_MEMBERS.items()}
        return binaries | {
            member: serialize_array(getattr(self, name)) for name, member in ARRAY_MEMBERS.items()
        }

    @classmethod
    def from_archive(cls, archive: Archive) -> Self:
        manifest = archive.contents["backbone"]
        values = {name: manifest[key] for name, key in MANIFEST_KEYS.items() if key in manifest}
        values |= {name: archive.read_array(member) for name, member in ARRAY_MEMBERS.items()}
        values |= {name: archive.members[member] for name, member in BINARY_MEMBERS.items()}
        return cls(**values)

    def save(self, path: Path) -> None:
        Archive("backbone", {"backbone": self.get_manifest()}, self.get_members()).save(path)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a backbone file, or the backbone of a model file."""
        with open_archive(path, "backbone", "model") as archive:
            return replace(cls.from_archive(archive), shares_pass=False)
