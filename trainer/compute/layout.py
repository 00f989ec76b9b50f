"""Where each layer lies in a member's flat row of parameters."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from flocktune.trainer.compute.tape import Node, aligned


class ParameterLayout:
    def __init__(self, layers: dict[str, tuple[int, int]]) -> None:
        """`layers` gives the inputs and outputs of each linear layer."""
        self._places: dict[str, tuple[slice, tuple[int, int]]] = {}
        self.size = 0
        for name, (inputs, outputs) in layers.items():
            count = (inputs + 1) * outputs
            self._places[name] = slice(self.size, self.size + count), (inputs + 1, outputs)
            self.size += aligned(count)

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        """Each layer of `flat` [..., size] as [..., inputs + 1, outputs], its bias in the last row."""
        return {name: flat[..., place].unflatten(-1, shape) for name, (place, shape) in self._places.items()}

    def padded_views(self, flat: Tensor) -> dict[str, Tensor]:
        """As `views`, but running on into the next layer until four divides the rows, as cuBLAS's fast kernels need.

        The spare rows are for zeros to multiply. A layer too near the end of `flat` gets none.
        """
        views = self.views(flat)
        for name, (place, (rows, columns)) in self._places.items():
            if (stop := place.start + aligned(rows, 4) * columns) <= self.size:
                views[name] = flat[..., place.start : stop].unflatten(-1, (-1, columns))
        return views

    def named(self, flat: Tensor) -> dict[str, Tensor]:
        """Views of one member's layers, named and shaped as for torch.nn.Linear."""
        tensors: dict[str, Tensor] = {}
        for name, layer in self.views(flat).items():
            tensors |= {f"{name}.weight": layer[:-1].T, f"{name}.bias": layer[-1]}
        return tensors

    def flattened(self, tensors: dict[str, Tensor]) -> Tensor:
        """The inverse of `named`, on the host."""
        flat = torch.zeros(self.size)
        for name, view in self.named(flat).items():
            view.copy_(tensors[name])
        return flat

    def place(self, layer: str) -> slice:
        return self._places[layer][0]

    def places_without(self, layers: Collection[str]) -> list[slice]:
        """What is left of a row, in as few pieces as can be."""
        gaps = [self.place(name) for name in self._places if name in layers]
        starts, stops = [0, *(aligned(gap.stop) for gap in gaps)], [*(gap.start for gap in gaps), self.size]
        return [slice(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]

    def nodes(self, parameters: Tensor, gradients: Tensor | None) -> dict[str, Node]:
        gradient_views = {} if gradients is None else self.views(gradients)
        padded = self.padded_views(parameters)
        return {
            name: Node(view, gradient=gradient_views.get(name), layer=name, padded=padded[name])
            for name, view in self.views(parameters).items()
        }

    def initial(self, generator: np.random.Generator) -> Tensor:
        """Uniform within ±1/√inputs, as torch.nn.Linear starts. Drawn on the host, so every device starts alike.

        A layer without inputs is a bare bias, and starts at zero.
        """
        flat = np.zeros(self.size, np.float32)
        for place, (rows, _) in self._places.values():
            if rows == 1:
                continue
            generator.random(dtype=np.float32, out=flat[place])
            flat[place] -= 0.5
            flat[place] *= 2 / (rows - 1) ** 0.5
        return torch.from_numpy(flat)
