"""Another codebase's checkpoint as ours."""

from pathlib import Path

from nlnet.errors import InputError
from nlnet.weights.checkpoint import Checkpoint, is_checkpoint
from nlnet.weights.peers import caffe2, mmaction2, slowfast
from nlnet.weights.peers.choices import Choices
from nlnet.weights.peers.matching import Layout, find_network, match_weights
from nlnet.weights.peers.reading import PeerFile, read_peer_file

# Each has `find_layout`, for its tensors' names, and `describe`, for what tensors do not show.
ADAPTERS = {"caffe2": caffe2, "slowfast": slowfast, "mmaction2": mmaction2}


def convert(path: Path, source: str, **given: str | int | None) -> Checkpoint:
    """The file's network as `source` runs it. `given` may hold nl, frames, pool2 and alpha."""
    file = read_peer_file(path)
    layout = _layout(file, source)
    spec = find_network(file, layout)
    state, used = match_weights(file, layout, spec)

    choices = Choices(path, source, given)
    spec, preprocessing = ADAPTERS[source].describe(file, spec, choices)
    for option, value in given.items():
        if value is not None and option not in choices.reasons:
            raise InputError(
                f"--{option} does not apply to the {spec.arch} in {path}. Leave it out."
            )
    return Checkpoint(
        spec=spec,
        preprocessing=preprocessing,
        class_names=[str(label) for label in range(spec.num_classes)],
        state_dict=state,
        origin={
            "imported_from": source,
            "file": path.name,
            "tensors_used": used,
            "training_state_skipped": len(file.weights) - used,
            "settled_by": choices.reasons,
        },
    )


def _layout(file: PeerFile, source: str) -> Layout:
    if is_checkpoint(file.contents):
        raise InputError(f"{file.path} is already an nlnet checkpoint. Use it as it is.")
    if layout := ADAPTERS[source].find_layout(file):
        return layout
    fitting = [f"--from {name}" for name, adapter in ADAPTERS.items() if adapter.find_layout(file)]
    if fitting:
        raise InputError(f"{file.path} is not in {source}'s format. Use {' or '.join(fitting)}.")
    first = f"its first entry is {next(iter(file.weights))!r}" if file.weights else "it is empty"
    raise InputError(
        f"{file.path} holds no ResNet in {source}'s format ({first}). "
        f"Give a C2D, I3D, SlowFast or X3D checkpoint from one of: {', '.join(ADAPTERS)}."
    )
