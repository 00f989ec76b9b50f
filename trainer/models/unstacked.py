"""A network that is written for the tape, as an ordinary module of one member."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from flocktune.trainer.batches.device_table import to_device
from flocktune.trainer.batches.frames import Modalities
from flocktune.trainer.compute.tape import EagerTape, Node
from flocktune.trainer.models.multihead import Attending
from flocktune.trainer.models.network import Inputs, Network
from flocktune.trainer.settings import ModelSettings


class Unstacked(Attending):
    constants: Tensor

    def __init__(self, network: Network, settings: ModelSettings, parameters: Tensor | None = None) -> None:
        """`parameters` is a flat row; None draws one from torch's random stream, as any module's layers do."""
        super().__init__()
        self.network, self.dropout = network, settings.dropout
        if parameters is None:
            parameters = network.layout.initial(np.random.default_rng(int(torch.randint(2**62, (), device="cpu"))))
        views = network.layout.views(parameters)
        self._names = list(views)
        self.layers = nn.ParameterDict([(name.replace(".", "_"), view.clone()) for name, view in views.items()])
        self.register_buffer("constants", torch.tensor([network.constants(settings)]), persistent=False)

    def forward(self, inputs: Modalities) -> Tensor:
        network = self.network
        lengths = torch.stack([frames.lengths for frames in inputs.values()], dim=1)
        masks: list[Tensor | None] = [None] * network.dropout_layers
        if self.training:
            ones = self.constants.new_ones(network.dropout_layers, 1, len(lengths), network.width)
            masks = list(functional.dropout(ones, self.dropout).unbind())
        stacked = Inputs(
            features=[Node(frames.values.flatten(0, 1)[None]) for frames in inputs.values()],
            lengths=to_device(lengths[None].float(), self.constants.device),
            complete=bool(lengths.all()),
            weights={name: Node(layer[None]) for name, layer in zip(self._names, self.layers.values(), strict=True)},
            constants=self.constants,
            dropout_masks=masks,
        )
        if self.maps is not None:
            self.maps |= {pair: weights[0] for pair, weights in network.attention_maps(EagerTape(), stacked).items()}
        return network.record(EagerTape(), stacked).value[0]
