"""For `ferrule check`: runs a model in the framework that it came from."""

import importlib.util
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ferrule
from ferrule._torch import archive


class Step(NamedTuple):
    """One result of a node, from Ferrule and from the framework."""

    node: str
    operator: str
    ours: Any
    theirs: Any
    operands: tuple[int, ...]
    """The positions of the earlier steps that the node reads."""


class Graph(NamedTuple):
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]


class Run(NamedTuple):
    framework: str
    outputs: tuple[Any, ...]
    trace: Callable[[], Graph]
    """Runs both again, with every node's results as outputs."""


class Request(NamedTuple):
    path: str
    signature: str
    is_cut: bool
    """Whether the inputs or outputs are other than the model's own."""
    feeds: dict[str, Any]
    outputs: Sequence[str]


def _pair_up(
    nodes: Mapping[str, tuple[str, str]],
    ours: Sequence[Any],
    theirs: Sequence[Any],
    reads: Mapping[str, Sequence[str]],
    outputs: Iterable[str],
) -> Graph:
    """By the name of a result, `nodes` has its node's name and operator, and `reads` that node's operands.

    `reads` also has the results that are not compared, such as those inside a loop.
    """
    positions = {name: i for i, name in enumerate(nodes)}

    def steps_behind(names: Iterable[str]) -> tuple[int, ...]:
        seen, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                pending += () if name in positions else reads.get(name, ())
        return tuple(sorted(positions[name] for name in seen if name in positions))

    steps = tuple(
        Step(*nodes[name], our, their, steps_behind(reads[name]))
        for name, our, their in zip(nodes, ours, theirs, strict=True)
    )
    return Graph(steps, steps_behind(outputs))


def _onnx_operands(node: Any) -> Iterator[str]:
    """With what its subgraphs take from outside."""
    yield from node.input
    for attribute in node.attribute:
        body = attribute.g
        own = {x.name for x in (*body.input, *body.initializer)} | {x for n in body.node for x in n.output}
        read = {x for inner in body.node for x in _onnx_operands(inner)} | {x.name for x in body.output}
        yield from read - own


def _compile_for(source: Any, feeds: dict[str, Any], **options: Any) -> list[Any]:
    shapes = {name: array.shape for name, array in feeds.items()}
    return ferrule.compile(source, shapes=shapes, cache=False, **options).run(feeds)


def _in_onnx_runtime(request: Request) -> Run:
    import onnxruntime

    def read_graph() -> Any:
        import onnx

        return onnx.load(request.path, "protobuf", load_external_data=False)

    def run(names: Sequence[str] | None = None) -> list[Any]:
        options, source = onnxruntime.SessionOptions(), request.path
        # Its own rewrites are not what the model means, and they change how quantised graphs round.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        if names is not None:
            model = read_graph()
            for name in set(names) - {output.name for output in model.graph.output}:
                model.graph.output.add(name=name)
            source, folder = model.SerializeToString(), os.path.dirname(os.path.abspath(request.path))
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        return list(session.run(names, request.feeds))

    def trace() -> Graph:
        graph = read_graph().graph
        reads = {name: list(_onnx_operands(node)) for node in graph.node for name in node.output if name}
        used = {name for operands in reads.values() for name in operands} | set(request.outputs)
        nodes = {
            name: (node.name or name, node.op_type)
            for node in graph.node
            for name in node.output
            if name and (name in used or name == node.output[0])
        }
        ours = _compile_for(request.path, request.feeds, outputs=list(nodes))
        return _pair_up(nodes, ours, run(list(nodes)), reads, request.outputs)

    return Run(
        f"ONNX Runtime {onnxruntime.__version__}",
        tuple(run(request.outputs if request.is_cut else None)),
        trace,
    )


def _tensor_name(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def _in_session(
    tf: Any, source: Any, feeds: dict[str, Any], outputs: Sequence[str], load: Callable[[Any], None]
) -> Run:
    """`load` puts the graph of `source` into a session."""
    feeds = {_tensor_name(name): array for name, array in feeds.items()}
    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        load(session)

    def trace() -> Graph:
        wanted = [session.graph.get_tensor_by_name(_tensor_name(name)) for name in outputs]
        reads, pending = {}, [*wanted]
        while pending:
            if (tensor := pending.pop()).name not in reads and tensor.name not in feeds:
                reads[tensor.name] = [x.name for x in tensor.op.inputs]
                pending += tensor.op.inputs
        # What lies between a loop's or a branch's first and last nodes cannot be fetched.
        inside, tensors = set(), []
        for op in session.graph.get_operations():
            is_inside = op.type in ("Enter", "Switch") or any(x.op in inside for x in op.inputs)
            if is_inside and op.type != "Exit":
                inside.add(op)
            elif op.inputs:
                tensors += [x for x in op.outputs if x.name in reads and x.dtype.is_numpy_compatible]
        ours = _compile_for(source, feeds, inputs=list(feeds), outputs=[x.name for x in tensors])
        theirs = map(np.asarray, session.run(tensors, feeds))
        nodes = {x.name: (x.op.name, x.op.type) for x in tensors}
        return _pair_up(nodes, ours, list(theirs), reads, [x.name for x in wanted])

    results = session.run([_tensor_name(name) for name in outputs], feeds)
    return Run(f"TensorFlow {tf.__version__}", tuple(map(np.asarray, results)), trace)


def _in_graph_def(tf: Any, graph: Any, feeds: dict[str, Any], outputs: Sequence[str]) -> Run:
    return _in_session(tf, graph, feeds, outputs, lambda _: tf.import_graph_def(graph, name=""))


def _in_saved_model(tf: Any, request: Request, folder: str) -> Run | str:
    if request.is_cut:
        return "TensorFlow runs a SavedModel only as a whole"
    loaded = tf.saved_model.load(folder)
    function = loaded.signatures[
        request.signature
        or ("serving_default" if len(loaded.signatures) > 1 else next(iter(loaded.signatures)))
    ]
    results = function(**{name: tf.constant(array) for name, array in request.feeds.items()})

    def trace(_keeps_variables_alive: Any = loaded) -> Graph:
        from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

        frozen = convert_variables_to_constants_v2(function, lower_control_flow=False)
        feeds = {
            x.name: request.feeds[name] for name, x in zip(sorted(request.feeds), frozen.inputs, strict=True)
        }
        return _in_graph_def(tf, frozen.graph.as_graph_def(), feeds, [x.name for x in frozen.outputs]).trace()

    return Run(
        f"TensorFlow {tf.__version__}", tuple(np.asarray(results[name]) for name in request.outputs), trace
    )


def _in_tensorflow(request: Request) -> Run | str:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    import tensorflow as tf

    path = Path(request.path)
    content = path.read_bytes()
    if not content.startswith(b"\n"):
        return _in_saved_model(tf, request, str(path.parent))
    if path.suffix != ".meta":
        return _in_graph_def(tf, tf.compat.v1.GraphDef.FromString(content), request.feeds, request.outputs)

    def restore(session: Any) -> None:
        if saver := tf.compat.v1.train.import_meta_graph(request.path):
            saver.restore(session, str(path.with_suffix("")))

    return _in_session(tf, request.path, request.feeds, request.outputs, restore)


def _in_pytorch(request: Request) -> Run | str:
    import torch

    from ferrule._torch.reference import Reference

    if request.is_cut:
        return "PyTorch runs an exported program only as a whole"
    reference = Reference(archive.load(request.path), list(request.feeds.values()))

    def trace() -> Graph:
        nodes, ours, theirs = reference.every_node()
        graph = reference.graph
        reads = {node.name: [x.name for x in node.all_input_nodes] for node in graph.nodes}
        return _pair_up({node[0]: node for node in nodes}, ours, theirs, reads, [graph.output_node().name])

    return Run(f"PyTorch {torch.__version__}", reference.outputs(), trace)


_FRAMEWORKS: dict[str, tuple[str, Callable[[Request], Run | str]]] = {
    "onnx": ("onnxruntime", _in_onnx_runtime),
    "tensorflow": ("tensorflow", _in_tensorflow),
    "pytorch": ("torch", _in_pytorch),
}


def run_framework(
    kind: str,
    path: str,
    signature: str,
    is_cut: bool,
    inputs: Sequence[str],
    arrays: Sequence[Any],
    outputs: Sequence[str],
) -> Run | str:
    """A text is the reason why it could not be done."""
    package, run = _FRAMEWORKS[kind]
    if importlib.util.find_spec(package) is None:
        return f"{package} is not installed"
    feeds = {name: array for name, array in zip(inputs, arrays, strict=True) if array is not None}
    try:
        return run(Request(path, signature, is_cut, feeds, outputs))
    except Exception as error:  # Each framework has its own, and none of them is a verdict on Ferrule.
        return f"{package} cannot run it: {(str(error).strip() or repr(error)).splitlines()[0]}"
