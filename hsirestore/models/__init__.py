"""The networks, their blocks, the baselines, and their weights. Every block works alone, at any height and width.

In every network, `bands` is the number of bands, `dim` that of feature channels, and `heads` that of attention heads.
`checkpointing` recomputes each block in the backward pass, to save memory. `config` holds the arguments.
"""

from hsirestore.models.authors import from_authors
from hsirestore.models.band_upscaler import BandUpscaler
from hsirestore.models.baselines.fcnn3d import FCNN3D
from hsirestore.models.baselines.gdrrn import GDRRN
from hsirestore.models.baselines.hsdt import HSDT
from hsirestore.models.baselines.msdformer import MSDformer
from hsirestore.models.baselines.partial_dnet import PartialDNet
from hsirestore.models.baselines.qrnn3d import QRNN3D
from hsirestore.models.baselines.sert import SERT
from hsirestore.models.baselines.sspsr import SSPSR
from hsirestore.models.blur_classifier import BlurClassifier
from hsirestore.models.channel_attention import ChannelAttention
from hsirestore.models.component_denoiser import ComponentDenoiser
from hsirestore.models.cross_band_attention import CrossBandAttention
from hsirestore.models.deform_conv import DeformConv2d, deform_conv2d
from hsirestore.models.dense import DenseConnectedModule
from hsirestore.models.man_denoiser import MANDenoiser
from hsirestore.models.memory_attention import MemoryAttention
from hsirestore.models.memory_augmented import MemoryAugmentedAttention
from hsirestore.models.overlapping_attention import OverlappingCrossAttention
from hsirestore.models.spatial_attention import SpatialAttentionBlock
from hsirestore.models.spatial_spectral import SpatialSpectralBlock, SpatialSpectralGroup
from hsirestore.models.spectral_attention import DeformableSpectralAttention
from hsirestore.models.ssaformer import SSAformer
from hsirestore.models.storage import load, pretrained, save

__all__ = [
    "FCNN3D",
    "GDRRN",
    "HSDT",
    "QRNN3D",
    "SERT",
    "SSPSR",
    "BandUpscaler",
    "BlurClassifier",
    "ChannelAttention",
    "ComponentDenoiser",
    "CrossBandAttention",
    "DeformConv2d",
    "DeformableSpectralAttention",
    "DenseConnectedModule",
    "MANDenoiser",
    "MSDformer",
    "MemoryAttention",
    "MemoryAugmentedAttention",
    "OverlappingCrossAttention",
    "PartialDNet",
    "SSAformer",
    "SpatialAttentionBlock",
    "SpatialSpectralBlock",
    "SpatialSpectralGroup",
    "deform_conv2d",
    "from_authors",
    "load",
    "pretrained",
    "save",
]
