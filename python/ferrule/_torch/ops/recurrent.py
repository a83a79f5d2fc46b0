"""LSTM, GRU and plain recurrent layers, as loops, so that the length need not be fixed."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from ferrule._errors import UnsupportedError
from ferrule._torch.loops import write_scan
from ferrule._torch.node import Converter, Converters, Node
from ferrule._torch.ops.linear import linear
from ferrule._torch.value import Value, concatenate, stack

# From the input's share of the gates, the hidden state's share, and the state, to the next state.
Cell: TypeAlias = Callable[[Value, Value, list[Value]], list[Value]]


class _Weights(NamedTuple):
    input: Value
    hidden: Value
    input_bias: Value | None = None
    hidden_bias: Value | None = None
    projection: Value | None = None


def _lstm(x: Value, hidden: Value, state: list[Value]) -> list[Value]:
    return (x + hidden).call_for_several("nn.lstm_cell", state[-1])


def _gru(x: Value, hidden: Value, state: list[Value]) -> list[Value]:
    return [x.call("nn.gru_cell", hidden, state[0])]


def _direction(cell: Cell, x: Value, start: list[Value], weights: _Weights) -> list[Value]:
    """The last state, and then the output of every step."""
    gates = linear(x, weights.input, weights.input_bias)

    def step(i: Value, state: list[Value]) -> list[Value]:
        output, *rest = cell(gates.take(i, 0), linear(state[0], weights.hidden, weights.hidden_bias), state)
        if weights.projection is not None:
            output = linear(output, weights.projection, None)
        return [output, *rest, output]

    return write_scan(x.builder, x.shape[0], start, step)


def _network(cell: Cell) -> Converter:
    def convert(
        n: Node,
        x: Value,
        start: Value | Sequence[Value],
        parameters: Sequence[Value],
        has_biases: bool,
        layers: int,
        dropout: float,
        training: bool,
        is_bidirectional: bool,
        is_batch_first: bool,
    ) -> list[Value]:
        if training and dropout > 0 and layers > 1:
            raise UnsupportedError("dropout in training mode is not supported; call eval() on the module")
        starts = [start] if isinstance(start, Value) else start
        directions = 2 if is_bidirectional else 1
        each = len(parameters) // (layers * directions)
        x, ends = x.move_axis(0, 1) if is_batch_first else x, []
        for layer in range(layers):
            outputs = []
            for direction in range(directions):
                i, reversed_axes = layer * directions + direction, [0] * direction
                first, second, *rest = parameters[i * each : (i + 1) * each]
                weights = _Weights(first, second, *([] if has_biases else [None, None]), *rest)
                state = [part.pick(0, i) for part in starts]
                *end, output = _direction(cell, x.call("flip", axis=reversed_axes), state, weights)
                outputs.append(output.call("flip", axis=reversed_axes))
                ends.append(end)
            x = concatenate(outputs, 2)
        return [
            x.move_axis(0, 1) if is_batch_first else x,
            *(stack(parts, 0) for parts in zip(*ends, strict=True)),
        ]

    return convert


def _fused(cell: Cell) -> Converter:
    """One step on CUDA, after its matmuls. It is given only the last part of the state."""

    def convert(n: Node, x: Value, hidden: Value, state: Value, *biases: Value | None) -> list[Value | None]:
        x, hidden = (y if bias is None else y + bias for y, bias in zip((x, hidden), biases, strict=True))
        return n.for_inference(*cell(x, hidden, [state]))

    return convert


CONVERTERS: Converters = {
    "_thnn_fused_gru_cell": _fused(_gru),
    "_thnn_fused_lstm_cell": _fused(_lstm),
    "gru.input": _network(_gru),
    "lstm.input": _network(_lstm),
    "rnn_relu.input": _network(lambda x, hidden, _: [(x + hidden).call("relu")]),
    "rnn_tanh.input": _network(lambda x, hidden, _: [(x + hidden).call("tanh")]),
}
