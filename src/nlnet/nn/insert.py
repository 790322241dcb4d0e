"""`insert_non_local`: blocks after named modules of any network."""

from collections.abc import Iterable
from contextlib import ExitStack
from difflib import get_close_matches
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from nlnet.nn.attach import WithNonLocal, attach
from nlnet.nn.fast.precision import under_autocast
from nlnet.nn.norm import BATCH_NORMS, BufferCopies
from nlnet.nn.options import check_choice
from nlnet.nn.registry import build_block

Model = TypeVar("Model", bound=nn.Module)

# What layers call their width, if they put channels on axis 1, and if they put them last.
CHANNELS_FIRST = ("out_channels", "num_features", "num_channels")
CHANNELS_LAST = ("out_features", "embedding_dim")


def insert_non_local(
    model: Model,
    after: str | Iterable[str],
    *,
    example_input: Any,
    kind: str = "embedded_gaussian",
    channel_axis: int | None = None,
    **block_options: Any,
) -> Model:
    """Add a block after each named module, in place, and return the model.

    The existing state-dict keys and the random stream stay as they were. So do the outputs, if the
    block starts as the identity, as a `NonLocalBlock` does. A call that fails changes nothing.
    Make the optimiser afterwards.

    Args:
        after: names as in `model.named_modules()`, such as "layer3.4". Each module must run once
            in a pass, and return a sequence, image or video of features.
        example_input: the model is run on this to find each block's channels, device and dtype.
            A tuple is taken as the arguments, and a dict as the keyword arguments.
        channel_axis: 1 for features [B, C, ...], or -1 for [B, ..., C]. By default it is 1, and
            features that look like the latter are refused.
        kind, block_options: as for `NonLocalBlock`, or a registered block's name and options.
    """
    check_choice("channel_axis", channel_axis, (None, 1, -1))
    _check_model(model)
    chains = {name: _last_layers(_find(model, name)) for name in _names(after)}
    outputs = _probe(model, example_input, (m for chain in chains.values() for m in chain))

    # The random stream is forked, so that what follows is the same with and without blocks.
    with ExitStack() as undo, torch.random.fork_rng(devices=[]):
        blocks = {}
        for name, chain in chains.items():
            features = _features(name, outputs[chain[0]])
            axis = channel_axis or _default_axis(name, features, chain[0], model)
            # Networks often step through a Sequential without calling it, as timm does under
            # activation checkpointing. Its last layer always runs, but may also run elsewhere.
            place = [module for module in chain if len(outputs[module]) == 1][-1]
            if isinstance(place, WithNonLocal):
                raise ValueError(f"'{name}' already has a non-local block after it.")
            with torch.device("cpu"):  # one seed gives the same block on every device
                block = build_block(kind, features.shape[axis], **block_options)
            block.to(features).train(chain[0].training)
            attach(block, place, name, axis, undo)
            blocks[name] = block
        outputs = _probe(model, example_input, blocks.values())
        for name, block in blocks.items():
            if len(outputs[block]) != 1:
                raise ValueError(
                    f"A block after '{name}' would run {len(outputs[block])} times in a pass, "
                    "since that module runs all its children or has had its `forward` replaced. "
                    "Name a layer inside it, or the module after it."
                )
        undo.pop_all()
    return model


def _check_model(model: nn.Module) -> None:
    finished = (nn.parallel.DistributedDataParallel, torch.jit.ScriptModule)
    if isinstance(model, finished) or hasattr(model, "_orig_mod"):
        raise ValueError(
            "Insert blocks into the plain model, before DistributedDataParallel, torch.compile "
            "or torch.jit."
        )
    if any(map(nn.parameter.is_lazy, [*model.parameters(), *model.buffers()])):
        raise ValueError("The model has lazy layers with no weights yet. Run it once first.")


def _names(after: str | Iterable[str]) -> list[str]:
    names = list(after) if isinstance(after, Iterable) and not isinstance(after, str) else [after]
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError('after takes the names of one or more modules, such as ["layer3.4"].')
    if len(set(names)) < len(names):
        raise ValueError(f"after={names} names a module twice. Name each once.")
    return names


def _find(model: nn.Module, name: str) -> nn.Module:
    modules = dict(model.named_modules(remove_duplicate=False))
    del modules[""]
    if name not in modules:
        near = get_close_matches(name, modules, n=6, cutoff=0.4) or list(modules)[:6]
        raise ValueError(
            f"The model has no module '{name}'. Near names: {', '.join(near) or 'none'}. "
            "model.named_modules() gives them all."
        )
    parent = name.rpartition(".")[0]
    if isinstance(model.get_submodule(parent), nn.TransformerEncoderLayer):
        raise ValueError(
            f"'{name}' is part of a TransformerEncoderLayer, whose fused inference would skip "
            "the block. Name the whole layer."
        )
    return modules[name]


def _last_layers(module: nn.Module) -> list[nn.Module]:
    """`module`, then its last layer if it is a plain Sequential, and so on: all have one output."""
    if not isinstance(module, nn.Sequential) or type(module).forward is not nn.Sequential.forward:
        return [module]
    # Freezing or fusing a batch norm often replaces it, which would cut off its block.
    if len(module) == 0 or isinstance(module[-1], BATCH_NORMS):
        return [module]
    return [module, *_last_layers(module[-1])]


def _features(name: str, calls: list[Tensor | type]) -> Tensor:
    """The output of the module's one call, if a block can take it."""
    if not calls:
        raise ValueError(
            f"'{name}' was not called when the model ran on example_input in eval mode. "
            "Name a module that is; for a list of layers, name one of the layers."
        )
    if len(calls) > 1:
        raise ValueError(
            f"'{name}' runs {len(calls)} times in one pass, so it is not one place. "
            "Name a module that runs once, such as the one that holds it or the one before it."
        )
    (output,) = calls
    if isinstance(output, type):
        raise ValueError(
            f"'{name}' returns {output.__name__}, not a tensor. Name a module inside or after it."
        )
    if len(output.shape) not in (3, 4, 5) or not output.dtype.is_floating_point:
        raise ValueError(
            f"'{name}' returns {output.dtype} {list(output.shape)}, but a block takes floats of "
            "shape [B, C, L], [B, C, H, W] or [B, C, T, H, W]. Name a module that returns those."
        )
    return output


def _default_axis(name: str, features: Tensor, module: nn.Module, model: nn.Module) -> int:
    """1, unless the widths of the layers suggest that axis 1 holds positions, as in a transformer.

    A block would run on such features too, but would take their channels for positions.
    """
    for scope in (module, model):
        if features.shape[1] in _widths(scope, CHANNELS_FIRST):
            break
        if features.shape[-1] in _widths(scope, CHANNELS_LAST):
            raise ValueError(
                f"'{name}' returns {list(features.shape)}, which seems to have its channels last. "
                "Pass channel_axis=-1 if it has, or channel_axis=1 if they follow the batch."
            )
    return 1


def _widths(scope: nn.Module, attributes: Iterable[str]) -> list[object]:
    return [getattr(layer, name, None) for layer in scope.modules() for name in attributes]


def _probe(
    model: nn.Module, example_input: Any, modules: Iterable[nn.Module]
) -> dict[nn.Module, list[Tensor | type]]:
    """What each call of each module returns, in one pass in eval mode that leaves no trace."""
    outputs: dict[nn.Module, list[Tensor | type]] = {module: [] for module in modules}
    weights = [weight for weight in model.parameters() if weight.is_floating_point()]

    def record(module: nn.Module, _: object, output: object) -> None:
        if not isinstance(output, Tensor):
            outputs[module].append(type(output))
            return
        dtype = output.dtype
        if output.is_floating_point() and under_autocast(output):  # then weights are wider
            dtype = weights[0].dtype if weights else torch.float32
        # A stand-in that takes no memory, in the type that a block's weights should have.
        outputs[module].append(output.new_empty((), dtype=dtype).expand(output.shape))

    inputs = tree_map_only(Tensor, torch.clone, example_input)  # a first layer may work in place
    devices = {x.device for x in [*weights, *tree_leaves(inputs)] if isinstance(x, Tensor)}
    # Some layers, such as quantisation observers, update their buffers in any mode.
    with ExitStack() as restore, torch.no_grad(), torch.random.fork_rng([]), BufferCopies(model):
        for device in devices - {torch.device("cpu"), torch.device("meta")}:
            restore.enter_context(torch.random.fork_rng([device], device_type=device.type))
        for module in model.modules():
            # Flag by flag, since train() would give all of a module's children the same mode.
            restore.callback(setattr, module, "training", module.training)
            module.training = False
        for module in outputs:
            restore.enter_context(module.register_forward_hook(record, prepend=True))
        arguments = inputs if type(inputs) is tuple else (inputs,)
        try:
            model(**inputs) if isinstance(inputs, dict) else model(*arguments)
        except Exception as error:
            error.add_note(
                "The model failed on example_input, so no block was added. A tuple is passed as "
                "the arguments, a dict as the keyword arguments, and anything else as one argument."
            )
            raise
    return outputs
