"""The networks, their blocks, and their weights. Every block works alone, at any height and width."""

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
    "ComponentDenoiser",
    "CrossBandAttention",
    "DeformConv2d",
    "DeformableSpectralAttention",
    "DenseConnectedModule",
    "MANDenoiser",
    "MemoryAttention",
    "MemoryAugmentedAttention",
    "OverlappingCrossAttention",
    "SSAformer",
    "SpatialAttentionBlock",
    "SpatialSpectralBlock",
    "SpatialSpectralGroup",
    "deform_conv2d",
    "load",
    "pretrained",
    "save",
]
