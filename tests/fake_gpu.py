"""A GPU for machines without one: tensors that are CUDA's to torch, in the CPU's memory.

Torch's own `FakeTensorMode` has no values and no backward pass, so no whole command runs on it.
Here each operation checks its devices as CUDA would, and then takes the CPU's kernel. Everything
above the kernels is real: `is_cuda`, CUDA's autocast, the derivatives, and Lightning.

It cannot reach CUDA's kernels, random numbers, streams and pinned memory, forking once CUDA has
started, NCCL, or torch's synchronised batch norm. Those are left to `make gpu-check`.
"""

import os
import traceback
from contextlib import nullcontext
from types import SimpleNamespace

import cloudpickle
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from nlnet.training.processes.children import enter_child, job_context

aten = torch.ops.aten
CPU, GPU = torch.device("cpu"), torch.device("cuda:0")
IS_REAL = torch.cuda.is_available()
PATIENCE = 300  # seconds
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
WAITS = []  # the operations so far at which the host would have waited for the GPU

needs_cuda_build = pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="a CPU-only torch")


def on_gpu(work):
    """`work()` on this machine's GPU, or else on a fake one.

    It runs in a process of its own, since torch cannot be made to forget a device.
    """
    ours, theirs = job_context().Pipe()
    arguments = (cloudpickle.dumps(work), dict(os.environ), theirs)
    process = job_context().Process(target=_serve, args=arguments)
    process.start()
    theirs.close()
    try:
        assert ours.poll(PATIENCE), "The process hangs."
        result, failure = cloudpickle.loads(ours.recv_bytes())
    finally:
        process.kill()
    assert failure is None, failure
    return result


def _serve(work, environment, pipe):
    enter_child(environment, threads=1)
    try:
        torch.backends.cudnn.allow_tf32 = False  # so that float32 can be compared with the CPU's
        if not torch.cuda.is_available():
            install()
        reply = cloudpickle.loads(work)(), None
    except BaseException:
        reply = None, traceback.format_exc()
    pipe.send_bytes(cloudpickle.dumps(reply))


def install():
    """Give this thread one fake GPU, for good."""
    # What `FakeTensorMode` does too, so that naming the device does not look for a driver.
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)
    torch.Tensor.backward = _backward
    torch.backends.cudnn.enabled = False
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)

    card = SimpleNamespace(name="Fake GPU", major=9, minor=0)
    answers = {"is_available": True, "device_count": 1, "current_device": 0, "_lazy_init": None}
    answers |= {"get_device_properties": card, "is_current_stream_capturing": False}
    answers |= {"get_arch_list": ["sm_75", "sm_90"]}
    answers |= {"set_device": None, "synchronize": None, "stream": nullcontext()}
    # A class, since libraries name it in annotations.
    torch.cuda.Stream = type("Stream", (), {"__init__": lambda *_: None, "wait_stream": id})
    answers |= {"current_stream": torch.cuda.Stream()}
    answers |= {"get_rng_state": torch.get_rng_state(), "set_rng_state": None}
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.accelerator.current_accelerator = lambda **_: torch.device("cuda")
    torch.accelerator.is_available = lambda: False  # so that loaders pin no memory
    torch._C._cuda_clearCublasWorkspaces = lambda: None
    torch.Tensor.record_stream = lambda *_: None
    # These two go round the operations below.
    torch.Tensor.__repr__ = lambda tensor: f"<{tensor.device} tensor {list(tensor.shape)}>"
    clone = torch.UntypedStorage.clone
    torch.UntypedStorage.clone = lambda s: _labelled(clone(s.memory)) if s.is_cuda else clone(s)
    _OnTheCpu().__enter__()


class _OnTheCpu(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        leaves = tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        devices = [leaf for leaf in leaves if isinstance(leaf, torch.device)]
        if all(device.type != "cuda" for device in devices + [t.device for t in tensors]):
            return operation(*args, **kwargs)
        with self:  # inference mode hands over whole functions, such as `to`
            if (parts := operation.decompose(*args, **kwargs)) is not NotImplemented:
                return parts
        if operation.is_view or torch.Tag.inplace_view in operation.tags:
            return operation(*args, **kwargs)

        _check_devices(operation, args, tensors, leaves)
        if _waits(operation, args, kwargs):
            WAITS.append(str(operation))
        target = kwargs.get("device") or GPU
        given = args[0] if args else None
        args, kwargs = tree_map_only(torch.Tensor, _as_cpu, (args, kwargs))
        kwargs |= {"device": CPU} if "device" in kwargs else {}
        if operation is aten.bmm.dtype:  # which only CUDA has
            result = args[0].to(args[2]) @ args[1].to(args[2])
        else:
            result = operation(*args, **kwargs)
        if args and result is args[0]:
            return given
        return tree_map_only(torch.Tensor, _as_gpu, result) if target.type == "cuda" else result


@torch.no_grad()
def _backward(output, gradient=None):
    """Autograd's engine asks the driver for streams. This calls the same nodes, newest first."""
    waiting = {}

    def send(node, place, gradient):
        if node is not None and gradient is not None:
            like, sums = node._input_metadata[place], waiting.setdefault(node, {})
            gradient = gradient.sum_to_size(like.shape).to(like.dtype)
            sums[place] = sums[place] + gradient if place in sums else gradient

    send(
        output.grad_fn, output.output_nr, torch.ones_like(output) if gradient is None else gradient
    )
    while waiting:
        node = max(waiting, key=lambda node: node._sequence_nr())
        gradients = map(waiting.pop(node).get, range(len(node._input_metadata)))
        results = getattr(node, "apply", node)(*gradients)
        results = results if isinstance(results, tuple) else [results]
        for (earlier, place), result in zip(node.next_functions, results, strict=False):
            send(earlier, place, result)


def _check_devices(operation, args, tensors, leaves):
    """CUDA takes from the CPU only copies, single numbers, and indices in square brackets."""
    if any(isinstance(leaf, torch.Generator) and leaf.device == CPU for leaf in leaves):
        raise RuntimeError(f"{operation} on CUDA got a generator of the CPU.")
    if operation.overloadpacket is aten.copy_ or not any(t.is_cuda for t in tensors):
        return
    if operation.overloadpacket in INDEXING and args[0].is_cuda:
        tensors = [leaf for leaf in args[2:] if isinstance(leaf, torch.Tensor)]
    written = operation._schema.is_mutable and isinstance(args[0], torch.Tensor) and args[0].is_cpu
    if written or any(t.is_cpu and t.dim() > 0 for t in tensors):
        raise RuntimeError(f"{operation} expects all tensors on one device, but got cuda and cpu.")


def _waits(operation, args, kwargs):
    """Reading a value does, and so does a copy between devices unless it is non-blocking."""
    if operation is aten._to_copy.default:
        target = kwargs.get("device") or args[0].device
        return target.type != args[0].device.type and not kwargs.get("non_blocking")
    if operation is aten.copy_.default:
        return args[0].device.type != args[1].device.type and not any(args[2:])
    return bool(
        {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operation.tags}
    )


def _as_cpu(tensor):
    if not tensor.is_cuda:
        return tensor
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage().memory, *layout)


def _labelled(memory):
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), GPU, memory.nbytes())
    storage.memory = memory
    return storage


def _as_gpu(tensor):
    storage = _labelled(tensor.untyped_storage())
    layout = {"size": tensor.shape, "stride": tensor.stride(), "dtype": tensor.dtype}
    layout |= {"storage_offset": tensor.storage_offset()}
    return torch._C._construct_CUDA_Tensor_From_Storage_And_Metadata(layout, storage)
