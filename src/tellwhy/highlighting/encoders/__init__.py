"""How words become states: a GRU, a frozen pretrained model, or a fine-tuned one."""

from tellwhy.highlighting.encoders.base import Encoder, sharing_states
from tellwhy.highlighting.encoders.frozen import FrozenEncoder
from tellwhy.highlighting.encoders.gru import GRUEncoder
from tellwhy.highlighting.encoders.tuned import TunedEncoder

__all__ = ["Encoder", "FrozenEncoder", "GRUEncoder", "TunedEncoder", "sharing_states"]
