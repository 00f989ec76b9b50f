"""What an ordinary module is trained to lower."""

from torch import Tensor, nn
from torch.nn import functional

from flocktune.trainer.batches.frames import Modalities


def training_loss(model: nn.Module, inputs: Modalities, labels: Tensor) -> Tensor:
    """The model's own `loss(inputs, labels)` if its class has one; else the cross-entropy of its logits."""
    if own := getattr(type(model), "loss", None):
        loss: Tensor = own(model, inputs, labels)
        return loss
    return functional.cross_entropy(model(inputs), labels)
