"""Every layer that a saved model holds. Importing them registers them with Keras."""

from keras_cooc.layers.block import CoOccurrenceBlock
from keras_cooc.layers.cooccurrence import CoOccurrence
from keras_cooc.layers.familiarity import Familiarity
from keras_cooc.layers.patches import EachPatch, PatchList
from keras_cooc.layers.pooling import ChannelPooling, PartPooling
from keras_cooc.layers.scores import CosineScores, Decision, DescriptorScores
from keras_cooc.layers.supervectors import LinearScores, Supervector
from keras_cooc.layers.transformer import AttentionPooling, ClassAttention, Tokens, TransformerBlock
from keras_cooc.layers.windows import SubjectWindow, Zoom

__all__ = [
    "AttentionPooling",
    "ChannelPooling",
    "ClassAttention",
    "CoOccurrence",
    "CoOccurrenceBlock",
    "CosineScores",
    "Decision",
    "DescriptorScores",
    "EachPatch",
    "Familiarity",
    "LinearScores",
    "PartPooling",
    "PatchList",
    "SubjectWindow",
    "Supervector",
    "Tokens",
    "TransformerBlock",
    "Zoom",
]
