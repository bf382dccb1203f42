"""An accelerator that computes on the CPU, refuses what CUDA or MPS would refuse, and counts waits for the device.

Its tensors are wrappers on torch's PrivateUse1 device. A dispatch mode sees every operation on them, and every
factory that names the device. `register` changes torch for the rest of the process.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

NAME = "simulated"
aten = torch.ops.aten

INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}  # their indices may be on the CPU
# The host needs these operations' values, or the size of their results, before it can go on.
WAITING = {aten._local_scalar_dense, aten.is_nonzero, aten.equal, aten.nonzero, aten.masked_select, aten._unique2}
WAITING |= {aten.unique_dim, aten.unique_consecutive, aten.bincount, aten._linalg_check_errors}
# What the oldest torch that we support lacks on MPS.
NOT_ON_MPS = {aten.cummax, aten._cummax_helper, aten.cummin, aten.poisson, aten.nanmedian, aten.kthvalue, aten.mode}
NOT_ON_MPS |= {aten._linalg_eigh, aten._linalg_svd, aten.linalg_qr}
NO_GRADIENT_ON_MPS = {aten.grid_sampler_2d, aten.index_copy, aten.index_copy_}
# What raises on CUDA under `torch.use_deterministic_algorithms`.
NOT_DETERMINISTIC = {aten.median.dim, aten.nanmedian.dim, aten.kthvalue.default}


def register():
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(NAME, _Backend())
    # `torch.tensor(data, device=...)` goes round every dispatch mode, and calls just these two.
    _kernels.impl("empty_strided", _empty_strided, "PrivateUse1")
    _kernels.impl("_copy_from", _copy_from, "PrivateUse1")


_kernels = torch.library.Library("aten", "IMPL")


def _empty_strided(size, stride, dtype=None, **_):
    return OnDevice(torch.empty_strided(size, stride, dtype=dtype, device="cpu"))


def _copy_from(source, target, non_blocking=False):
    Accelerator.current.waits.append("torch.tensor")
    target.held.copy_(source)
    return target


class _Backend(torch.utils.backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


class Generator(torch.Generator):
    """The dispatcher drops its class, so it is known by its seed."""

    SEED = 123456789

    def __init__(self):
        self.manual_seed(self.SEED)

    @property
    def device(self):
        return torch.device(NAME, 0)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        if Accelerator.current.kind == "mps" and held.dtype == torch.float64:
            raise TypeError("the MPS framework doesn't support float64")
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        self = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=f"{NAME}:0", **layout)
        self.held = held
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return Accelerator.current.__torch_dispatch__(func, types, args, kwargs)

    def __repr__(self):
        return f"OnDevice({self.held})"

    def __format__(self, spec):
        return format(self.cpu(), spec)

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {NAME}:0 device type tensor to numpy")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.cpu().tolist()

    def __tensor_flatten__(self):  # with which `Module.to` swaps its parameters for ours
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(tensors, *_):
        return OnDevice(tensors["held"])


class Accelerator(TorchDispatchMode):
    """`with Accelerator("cuda") as accelerator`, or `"mps"`. `waits` lists each operation that made the host wait."""

    current = None

    def __init__(self, kind):
        super().__init__()
        self.kind, self.waits, self.operations = kind, [], 0
        Accelerator.current = self

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        reads_device = any(isinstance(x, OnDevice) for x in tensors)
        if kwargs.get("device") is not None:
            ends_on_device = torch.device(kwargs["device"]).type == NAME
        else:
            ends_on_device = isinstance(args[0], OnDevice) if func is aten.copy_.default else reads_device
        for generator in (x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Generator)):
            if (generator.initial_seed() == Generator.SEED) != ends_on_device:
                raise RuntimeError(f"{func}: the generator is on another device")
        if not reads_device and not ends_on_device:
            return func(*args, **kwargs)

        self.operations += 1
        self._refuse(func, args, kwargs, tensors)
        has_mask = func.overloadpacket in INDEXING and any(x.dtype == torch.bool for x in args[1] if x is not None)
        has_host_data = any(not isinstance(x, OnDevice) and x.ndim for x in tensors)  # a plain upload waits too
        has_host_data &= not kwargs.get("non_blocking")
        if func.overloadpacket in WAITING or has_mask or has_host_data or not ends_on_device:
            self.waits.append(str(func))

        plain_args, plain_kwargs = tree_map(_on_cpu, (args, kwargs))
        result = func(*plain_args, **plain_kwargs)
        if not ends_on_device:
            is_widened = self.kind == "mps" and getattr(result, "dtype", None) == torch.float64
            return result.zero_() if is_widened else result  # zeros are what torch 2.14.0 gives, without a word
        wrapped = tree_map_only(torch.Tensor, OnDevice, result)
        return return_and_correct_aliasing(func, args, kwargs, wrapped) if reads_device else wrapped

    def _refuse(self, func, args, kwargs, tensors):
        if func.overloadpacket in INDEXING:
            if not isinstance(args[0], OnDevice):
                raise RuntimeError(f"{func}: indices should be on the CPU or on the device of the indexed tensor")
            tensors = [args[0], *(x for x in args[2:3])]
        written = args[0] if func._schema.is_mutable and "out" not in kwargs else kwargs.get("out")
        strays = [x for x in tensors if not isinstance(x, OnDevice) and (x.ndim or x is written)]  # a scalar may mix
        if strays and func not in (aten._to_copy.default, aten.copy_.default):
            raise RuntimeError(f"{func}: expected all tensors to be on the same device")
        if self.kind == "mps" and func.overloadpacket in NOT_ON_MPS:
            raise NotImplementedError(f"{func} is not currently implemented for the MPS device")
        if self.kind == "cuda" and torch.are_deterministic_algorithms_enabled() and func in NOT_DETERMINISTIC:
            raise RuntimeError(f"{func} does not have a deterministic implementation")
        # These are judged going forward, since an exception in the simulated backward pass aborts the process.
        is_learning = any(x.requires_grad for x in tensors)
        if self.kind == "mps" and is_learning and func.overloadpacket in NO_GRADIENT_ON_MPS:
            raise NotImplementedError(f"{func} has no backward pass on the MPS device")
        if is_learning and func is aten.grid_sampler_2d.default and torch.are_deterministic_algorithms_enabled():
            raise RuntimeError(f"{func} has no deterministic gradient")
        is_padded_pool = func is aten.avg_pool2d.default and len(args) > 3 and any(args[3])
        if self.kind == "cuda" and is_padded_pool and args[0].requires_grad and not args[0].is_contiguous():
            raise RuntimeError(f"{func} has a wrong gradient for a padded channels-last input")


def _on_cpu(x):
    if isinstance(x, torch.device) and x.type == NAME:
        return torch.device("cpu")
    return x.held if isinstance(x, OnDevice) else x
