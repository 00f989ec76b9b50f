"""The second paper's model with Conformer blocks."""

from flocktune.trainer.models import branchformer
from flocktune.trainer.models.blocks import ConformerBlock


class Model(branchformer.Model):
    block = ConformerBlock
    positions = False
