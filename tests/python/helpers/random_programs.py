"""Makes random well-typed programs, each with its meaning as a Python function.

A type is "int", "bool", "vector" (f32[n]), "ragged" (f32[?]), or a tuple such as ("list", "int"). A term is
an expression and a function from an environment to its value.
"""

import functools
import operator
import random

import numpy as np

import ferrule
from ferrule import ir, ops

LEAVES = {
    "int": ir.TensorType((), "int64"),
    "bool": ir.TensorType((), "bool"),
    "vector": ir.TensorType(("n",), "float32"),
    "ragged": ir.TensorType((None,), "float32"),
}
SIGNATURE = ("int", "bool", "vector", "vector")


def ir_type(type):
    match type:
        case ("tuple", *items):
            return ir.TupleType(map(ir_type, items))
        case ("list" | "option" as name, item):
            return ir.DataType(name.capitalize(), [ir_type(item)])
        case ("array", item):
            return ir.ArrayType(ir_type(item))
        case ("ref", item):
            return ir.RefType(ir_type(item))
        case ("fn", param, result):
            return ir.FuncType([ir_type(param)], ir_type(result))
    return LEAVES[type]


def observe(type, value, from_ferrule):
    """The tensors in a value, in order, with the lengths of its lists."""
    match type:
        case ("tuple", *items):
            return [
                x for item, part in zip(items, value, strict=True) for x in observe(item, part, from_ferrule)
            ]
        case ("list" | "option" | "array", item):
            parts = value
            if isinstance(value, ferrule.Data):
                parts = []
                while value is not None and (fields := value.fields):
                    parts.append(fields[0])
                    value = fields[1] if type[0] == "list" else None
            return [np.int64(len(parts)), *(x for part in parts for x in observe(item, part, from_ferrule))]
        case ("ref", item):
            return observe(item, value.value if from_ferrule else value[0], from_ferrule)
        case ("fn", "int", result):
            return observe(result, value(np.int64(2)), from_ferrule)
        case ("fn", _, _):
            return []
    return [np.asarray(value)]


def lift(build, compute, *terms):
    return build(*(expr for expr, _ in terms)), lambda env: compute(*[meaning(env) for _, meaning in terms])


def constant(value):
    return ir.Constant(value), lambda _: value


def positions(i):
    """A vector whose size comes from data."""
    count = ir.size("count", fresh=True)
    return ir.Let([(None, ir.Narrow(i % 5, ir.ShapeType([count])))], ops.cast(ops.iota([count]), "f32"))


def prepend(items, rest):
    return ir.Construct("Cons", [items[0], prepend(items[1:], rest)]) if items else rest


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.functions, self.globals = {}, []

    def program(self):
        """A module, the type of its result, and its meaning."""
        for _ in range(self.random.randint(0, 2)):
            self.add_recursive_pair()
        params = [ir.Var(f"p{i}", ir_type(type)) for i, type in enumerate(SIGNATURE)]
        result = ("tuple", self.type(), self.type(), "vector")
        body, meaning = self.block(result, list(zip(params, SIGNATURE, strict=True)), 3)
        module = ir.prelude() | ir.Module({**self.functions, "main": ir.Function(params, body)})
        return module, result, lambda *args: meaning(dict(zip(params, args, strict=True)))

    def type(self, depth=2):
        form = self.random.choice(
            [*LEAVES, "int", "vector", *["tuple", "list", "option", "array", "ref", "fn"] * (depth > 0)]
        )
        return (
            form
            if form in LEAVES
            else (form, *(self.type(depth - 1) for _ in range(1 + (form in ("tuple", "fn")))))
        )

    def var(self, type):
        return ir.Var(
            self.random.choice(["", "x", "y z"]), ir_type(type) if self.random.random() < 0.4 else None
        )

    def add_recursive_pair(self):
        """Two functions that call each other while their counter lasts, in tail position or not."""
        names, state = [f"g{len(self.functions) + i}" for i in range(2)], self.type(1)
        meanings = {}

        def define(name, other):
            types = ("int", "vector", state)
            params = [
                ir.Var("fuel", LEAVES["int"]),
                ir.Var("v", LEAVES["vector"]),
                ir.Var("s", ir_type(state)),
            ]
            scope, after = list(zip(params, types, strict=True)), self.var(state)
            step, finish = self.term(state, scope, 1), self.term(state, [*scope, (after, state)], 1)
            call = ir.Global(other)(params[0] - 1, params[1], step[0])
            is_tail = self.random.random() < 0.5
            body = ir.If(params[0] <= 0, params[2], call if is_tail else ir.Let([(after, call)], finish[0]))
            self.functions[name] = ir.Function(params, body, ir_type(state))

            def meaning(fuel, v, s):
                env = dict(zip(params, (fuel, v, s), strict=True))
                if fuel <= 0:
                    return s
                result = meanings[other](fuel - 1, v, step[1](env))
                return result if is_tail else finish[1](env | {after: result})

            meanings[name] = meaning

        define(*names)
        define(*names[::-1])
        self.globals.append((names[0], state, meanings[names[0]]))

    def block(self, type, scope, depth):
        steps = []
        for _ in range(self.random.randint(1, 3)):
            refs = [(var, own) for var, own in scope if own[0] == "ref" and own[1][0] != "fn"]
            if refs and self.random.random() < 0.5:
                ref, (_, content) = self.random.choice(refs)
                write = lift(
                    ir.RefWrite,
                    lambda cell, x: cell.__setitem__(0, x),
                    (ref, operator.itemgetter(ref)),
                    self.term(content, scope, depth - 1),
                )
                steps.append((None, *write))
            else:
                bound = self.type()
                steps.append((self.var(bound), *self.term(bound, scope, depth - 1)))
                scope = [*scope, (steps[-1][0], bound)]
        body, meaning = self.term(type, scope, depth - 1)

        def run(env):
            for var, _, value in steps:
                env = env | {var: value(env)}
            return meaning(env)

        return ir.Let([step[:2] for step in steps], body), run

    def function(self, params, result, scope, depth):
        variables = [self.var(type) for type in params]
        body, meaning = self.term(result, [*scope, *zip(variables, params, strict=True)], depth - 1)
        return ir.Function(
            variables, body
        ), lambda env: lambda *args: meaning(env | dict(zip(variables, args, strict=True)))

    def pattern(self, type, depth):
        """A pattern, its variables with their types, and a function that binds them or gives None."""
        if depth == 0 or type[0] not in ("tuple", "list", "option") or self.random.random() < 0.15:
            if self.random.random() < 0.2:
                return ir.WildcardPattern(), [], lambda _: {}
            var = self.var(type)
            return var, [(var, type)], lambda value: {var: value}
        if type[0] != "tuple" and self.random.random() < 0.3:
            return (
                ir.ConstructorPattern("Nil" if type[0] == "list" else "None"),
                [],
                lambda value: None if value else {},
            )
        parts = [
            self.pattern(part, depth - 1) for part in ((type[1], type) if type[0] == "list" else type[1:])
        ]
        patterns = [part[0] for part in parts]

        def fit(value):
            if not value:
                return None
            bound = [
                part[2](x)
                for part, x in zip(parts, (value[0], value[1:]) if type[0] == "list" else value, strict=True)
            ]
            return None if None in bound else functools.reduce(operator.or_, bound)

        name = {"list": "Cons", "option": "Some"}.get(type[0])
        whole = ir.ConstructorPattern(name, patterns) if name else ir.TuplePattern(patterns)
        return whole, [entry for part in parts for entry in part[1]], fit

    def match(self, type, scope, depth):
        inner = self.type(1)
        looked_at = self.random.choice(
            [("list", inner), ("option", inner), ("tuple", ("list", inner), ("option", "int"))]
        )
        value, clauses = self.term(looked_at, scope, depth - 1), []
        for nesting in (3, 2, 0):
            pattern, bound, fit = self.pattern(looked_at, nesting)
            clauses.append((pattern, fit, *self.term(type, [*scope, *bound], depth - 1)))

        def run(env):
            x = value[1](env)
            return next(
                meaning(env | bound) for _, fit, _, meaning in clauses if (bound := fit(x)) is not None
            )

        return ir.Match(value[0], [(pattern, body) for pattern, _, body, _ in clauses]), run

    def term(self, type, scope, depth):
        sub = functools.partial(self.term, scope=scope, depth=depth - 1)
        fitting = [var for var, own in scope if own == type]
        if fitting and (depth <= 0 or self.random.random() < 0.2):
            var = self.random.choice(fitting)
            return var, operator.itemgetter(var)
        if depth <= 0 or self.random.random() < 0.5:
            return self.introduce(type, scope, depth)
        other = self.type(1)
        callable_globals = [entry for entry in self.globals if entry[1] == type]
        match self.random.choice(
            [
                "let",
                "let",
                "if",
                "match",
                "call",
                "item",
                "read",
                "fold",
                "id",
                "get",
                *["global"] * 4 * len(callable_globals),
            ]
        ):
            case "let":
                return self.block(type, scope, depth)
            case "if":
                test, yes, no = sub("bool"), sub(type), sub(type)
                return ir.If(test[0], yes[0], no[0]), lambda env: (yes if test[1](env) else no)[1](env)
            case "match":
                return self.match(type, scope, depth)
            case "call":
                return lift(lambda f, x: f(x), lambda f, x: f(x), sub(("fn", other, type)), sub(other))
            case "item":
                return lift(lambda t: t[1], lambda t: t[1], sub(("tuple", other, type)))
            case "read":
                return lift(ir.RefRead, lambda cell: cell[0], sub(("ref", type)))
            case "fold":
                step = self.function([type, other], type, scope, depth)
                return lift(
                    ir.Global("foldl"),
                    lambda f, a, xs: functools.reduce(f, xs, a),
                    step,
                    sub(type),
                    sub(("list", other)),
                )
            case "id":
                return lift(ir.Global("id"), lambda x: x, sub(type))
            case "get":
                return lift(
                    lambda xs: ir.Global("array_get")(xs, -1), lambda xs: xs[-1], sub(("array", type))
                )
        name, _, meaning = self.random.choice(callable_globals)
        return lift(
            ir.Global(name),
            meaning,
            lift(lambda i: i % 4, lambda i: i % 4, sub("int")),
            sub("vector"),
            sub(type),
        )

    def introduce(self, type, scope, depth):
        sub = functools.partial(self.term, scope=scope, depth=depth - 1)
        choice = self.random.randrange(4) if depth > 0 else 0

        def same(formula, *types):
            return lift(formula, formula, *map(sub, types))

        match type, choice:
            case "int", 0:
                return constant(np.int64(self.random.randint(-3, 9)))
            case "int", 1:
                return same(lambda a, b: (a * 3 - b) % 101, "int", "int")
            case "int", 2:
                return lift(ir.Global("length"), lambda xs: np.int64(len(xs)), sub(("list", self.type(1))))
            case "int", _:
                return lift(lambda v: ops.sum(ops.shape_of(v)), lambda v: np.int64(len(v)), sub("ragged"))
            case "bool", 0:
                return constant(np.bool_(self.random.random() < 0.5))
            case "bool", _:
                return same(lambda a, b, c: (a < b) | (c & (a % 2 < 1)), "int", "int", "bool")
            case "vector", 0:
                return sub("vector", depth=0)
            case "vector", 1:
                # The product is one node, used twice.
                return lift(
                    lambda a, b: ops.tanh(p := a * b) - p * 0.25,
                    lambda a, b: np.tanh(a * b) - a * b * 0.25,
                    sub("vector"),
                    sub("vector"),
                )
            case "vector", 2:
                return lift(
                    lambda v, i: ops.sin(v + ops.cast(i, "f32")),
                    lambda v, i: np.sin(v + np.float32(i)),
                    sub("vector"),
                    sub("int"),
                )
            case "vector", _:
                return lift(
                    lambda v, r: ops.tanh(v - ops.sum(r) / 8),
                    lambda v, r: np.tanh(v - r.sum() / 8),
                    sub("vector"),
                    sub("ragged"),
                )
            case "ragged", 0 | 1:
                return (
                    sub("vector")
                    if choice
                    else constant(np.float32([0.5, -1, 2][: self.random.randint(0, 3)]))
                )
            case "ragged", 2:
                return lift(
                    lambda r, v: ops.concat([r, ops.cumsum(v) / 4]),
                    lambda r, v: np.concatenate([r, v.cumsum() / 4]),
                    sub("ragged"),
                    sub("vector"),
                )
            case "ragged", _:
                return lift(positions, lambda i: np.arange(i % 5, dtype=np.float32), sub("int"))
            case ("tuple", *items), _:
                return lift(lambda *xs: ir.Tuple(xs), lambda *xs: xs, *map(sub, items))
            case ("list", item), 0 | 1:
                items = [sub(item) for _ in range(self.random.randint(0, 3))]
                return lift(lambda *xs: prepend(xs, self.empty("Nil", type)), lambda *xs: list(xs), *items)
            case ("list", item), 2:
                other = self.type(1)
                return lift(
                    ir.Global("map"),
                    lambda f, xs: [f(x) for x in xs],
                    sub(("fn", other, item)),
                    sub(("list", other)),
                )
            case ("list", item), _:
                return lift(
                    ir.Global("filter"),
                    lambda f, xs: [x for x in xs if f(x)],
                    sub(("fn", item, "bool")),
                    sub(type),
                )
            case ("option", item), _:
                if self.random.random() < 0.3:
                    return self.empty("None", type), lambda _: []
                return lift(lambda x: ir.Construct("Some", [x]), lambda x: [x], sub(item))
            case ("array", item), 0 | 1:
                return lift(lambda *xs: ir.Array(xs), lambda *xs: list(xs), sub(item), sub(item))
            case ("array", item), 2:
                return lift(ir.Global("array_push"), lambda xs, x: [*xs, x], sub(type), sub(item))
            case ("array", item), _:
                return lift(
                    lambda xs, x: ir.Global("array_set")(xs, 0, x),
                    lambda xs, x: [x, *xs[1:]],
                    sub(type),
                    sub(item),
                )
            case ("ref", item), _:
                return lift(ir.RefNew, lambda x: [x], sub(item))
        return self.function([type[1]], type[2], scope, depth)

    @staticmethod
    def empty(constructor, type):
        """Annotated, since operators may be applied to the items that it does not have."""
        return ir.Narrow(ir.Construct(constructor), ir_type(type))
