"""Neural-network modules and operators, with PyTorch's names and arguments."""

from heddle._core import CompressedAttention as CompressedAttention
from heddle._core import CompressedCache as CompressedCache
from heddle._core import Compressor as Compressor
from heddle._core import Dropout as Dropout
from heddle._core import Embedding as Embedding
from heddle._core import FakeQuantize as FakeQuantize
from heddle._core import GroupNorm as GroupNorm
from heddle._core import HyperConnection as HyperConnection
from heddle._core import HyperHead as HyperHead
from heddle._core import Indexer as Indexer
from heddle._core import LayerNorm as LayerNorm
from heddle._core import Linear as Linear
from heddle._core import LoadReport as LoadReport
from heddle._core import Module as Module
from heddle._core import MoE as MoE
from heddle._core import MultiheadAttention as MultiheadAttention
from heddle._core import RMSNorm as RMSNorm
from heddle._core import Rotary as Rotary
from heddle._core import TransformerDecoderLayer as TransformerDecoderLayer
from heddle._core import TransformerEncoderLayer as TransformerEncoderLayer
from heddle.nn import functional as functional
from heddle.nn import init as init
from heddle.nn import utils as utils
from heddle.nn._containers import *  # noqa: F403
from heddle.nn._convolutions import *  # noqa: F403
from heddle.nn._functions import *  # noqa: F403
from heddle.nn._norms import *  # noqa: F403
