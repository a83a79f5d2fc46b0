"""Variables that a model writes, tables, and the less usual checkpoints."""

import struct

import keras
import numpy as np
import pyarrow
import pytest
import tensorflow as tf

import ferrule
from graphs import assert_close
from tf_checks import COVERED, check, check_v1, covers, floats, operators_in, owned_by, v1


def check_session(module, function, inputs, folder, operators=""):
    """Both forms of the model must go on from their saved state, as TensorFlow does."""
    concrete = tf.function(function).get_concrete_function(
        tf.TensorSpec.from_tensor(tf.constant(inputs[0]), "x")
    )
    assert set(operators.split()) <= operators_in(concrete.graph.as_graph_def())
    tf.saved_model.save(module, folder, concrete)
    ferrule.compile(folder).save(folder / "model.frl")
    models = [ferrule.compile(concrete), ferrule.load(folder / "model.frl")]
    want = [concrete(tf.constant(x)) for x in inputs]
    for model in models:
        for session in (model.session(), model.session()):
            assert_close([session(x) for x in inputs], want)
        assert_close([model(inputs[0])[0]], want[:1])


WRITES = """
    AssignAddVariableOp AssignSubVariableOp AssignVariableOp ResourceScatterAdd ResourceScatterMax
    ResourceScatterMin ResourceScatterMul ResourceScatterNdAdd ResourceScatterNdSub ResourceScatterNdUpdate
    ResourceScatterSub ResourceScatterUpdate ResourceStridedSliceAssign
"""
COVERED.update(WRITES.split())


def test_each_way_of_writing(tmp_path):
    module = tf.Module()
    module.v, module.steps = tf.Variable(floats(4, 3)), tf.Variable(1.0)

    def function(x):
        v, seen = module.v, []
        for name in ("add", "sub", "mul", "min", "max", "update"):
            getattr(v, f"scatter_{name}")(tf.IndexedSlices(x[:2] * len(name), [len(name) % 4, 1]))
            seen.append(v * 1)
        for name in ("add", "sub", "update"):
            getattr(v, f"scatter_nd_{name}")([[0, len(seen) % 3]], x[0, :1])
            seen.append(tf.gather(v, [0, 1, 2, 3]))
        v[2:, 1].assign(x[:2, 0])
        v.assign_add(x * module.steps)
        seen.append(v * 1)
        module.steps.assign_sub(0.25)
        v.assign(tf.tanh(v))
        return tf.stack(seen)

    check_session(module, function, [floats(4, 3) for _ in range(3)], tmp_path, WRITES)


def test_writes_in_branches_loops_and_functions(tmp_path):
    module = tf.Module()
    module.total, module.count = tf.Variable([0.5, 1.0]), tf.Variable(0)
    add, read = tf.function(module.total.assign_add), tf.function(lambda: module.total * 1)

    def function(x):
        before = read()
        for row in x:
            if row[0] > 0:
                add(row)
                module.count.assign_add(1)
        add(before)
        return read() * tf.cast(module.count, tf.float32) + before

    check_session(module, function, [floats(5, 2) for _ in range(3)], tmp_path)


def test_a_stateful_recurrent_layer(tmp_path):
    network = keras.Sequential([keras.Input((4, 5), batch_size=2), keras.layers.LSTM(3, stateful=True)])
    module = tf.Module()
    module.kept = [variable.value for variable in (*network.variables, *network.layers[0].states)]
    check_session(module, lambda x: network(x), [floats(2, 4, 5) for _ in range(3)], tmp_path)


def test_a_variable_that_is_first_reset_is_no_state():
    module = tf.Module()
    module.v = tf.Variable([1.0, 2.0])

    def function(x):
        module.v.assign(tf.raw_ops.ZerosLike(x=module.v))
        module.v.assign_add(x)
        return module.v * 2

    check(owned_by(module, function), floats(2))


COVERED.update(["Assign", "AssignAdd", "AssignSub"])


def test_the_variables_of_tensorflow_1(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x, v = v1.placeholder(tf.float32, [2]), v1.Variable([1.0, 2.0], use_resource=False)
        y = v1.assign(v, v1.assign_sub(v, v1.assign_add(v, x) * 0.5) * 3) + 0
        session.run(v.initializer)
        v1.saved_model.simple_save(session, str(tmp_path), {"x": x}, {"y": y})
        kept = ferrule.compile(tmp_path).session()
        for given in floats(3, 2):
            assert_close([kept(given)], [session.run(y, {x: given})])


# ---- Tables ----


@covers("LookupTableFindV2 LookupTableSizeV2")
@pytest.mark.parametrize("kind", ["static", "mutable", "rows", "keras"])
def test_integer_tables(kind):
    keys, module = np.int64([90210, -3, 42]), tf.Module()
    if kind == "keras":
        module.layer = keras.layers.IntegerLookup()
        module.layer.adapt(keys)
        module.table = module.layer.lookup_table
    elif kind == "static":
        module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, floats(3)), -1)
    else:
        values = floats(3, 2) if kind == "rows" else floats(3)
        module.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, values[0] * 7)
        module.table.insert(keys, values)
    function = owned_by(module, lambda x: (module.table.lookup(x), module.table.size()))
    check(function, np.int64([[42, 5], [90210, -3]]), symbolic=True)


# A SavedModel of the test above makes and fills its tables with these.
COVERED.update(["HashTableV2", "LookupTableImportV2", "MutableHashTableOfTensorsV2", "MutableHashTableV2"])


@covers("InitializeTableV2")
def test_a_table_that_a_graph_fills_itself():
    def build(x):
        table = tf.raw_ops.HashTableV2(key_dtype=tf.int64, value_dtype=tf.int64)
        filled = tf.raw_ops.InitializeTableV2(
            table_handle=table, keys=np.int64([7, 1]), values=np.int64([2, 3])
        )
        with tf.control_dependencies([filled]):
            return tf.raw_ops.LookupTableFindV2(table_handle=table, keys=x, default_value=np.int64(-1))

    check_v1(build, np.int64([1, 2, 7]))


# ---- Checkpoints ----


@pytest.mark.parametrize("axis", [0, 1])
def test_partitioned_variables(axis):
    def build(x):
        partitioner = v1.fixed_size_partitioner(3, axis)
        return x @ tf.convert_to_tensor(v1.get_variable("w", (200, 70), partitioner=partitioner))

    check_v1(build, floats(2, 200), frozen=False)


def test_a_variable_that_was_saved_in_shards(tmp_path):
    module = tf.Module()
    module.w = tf.Variable(floats(300, 9))
    module.f = tf.function(lambda x: x * module.w, [tf.TensorSpec([9])])
    policy = tf.train.experimental.MaxShardSizePolicy(4000)
    tf.saved_model.save(
        module, tmp_path, module.f, tf.saved_model.SaveOptions(experimental_sharding_callback=policy)
    )
    assert len(list(tmp_path.glob("variables/*.data-*"))) > 2
    assert_close([ferrule.compile(tmp_path)(x := floats(9))], [module.f(x)])


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def take_varints(data, count):
    numbers, rest = [], iter(data)
    for _ in range(count):
        numbers.append(0)
        for shift, byte in enumerate(rest):
            numbers[-1] += (byte % 128) << 7 * shift
            if byte < 128:
                break
    return numbers


def sealed(block):
    """With its CRC-32C, masked as LevelDB does."""
    crc = 0xFFFFFFFF
    for byte in block:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (crc & 1) * 0x82F63B78
    crc ^= 0xFFFFFFFF
    return block + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def compressed_index(index):
    """For a table of one block, which is followed by the block of metadata."""
    metadata_start = take_varints(index[-48:], 1)[0]
    data = sealed(pyarrow.compress(index[: metadata_start - 5], "snappy", asbytes=True) + b"\1")
    handle = varint(0) + varint(len(data) - 5)
    metadata = sealed(struct.pack("<II", 0, 1) + b"\0")
    blocks = sealed(bytes([0, 1, len(handle), 255]) + handle + struct.pack("<II", 0, 1) + b"\0")
    footer = b"".join(map(varint, (len(data), 8, len(data) + len(metadata), len(blocks) - 5)))
    return data + metadata + blocks + footer.ljust(40, b"\0") + index[-8:]


def test_a_compressed_index(tmp_path):
    module = tf.Module()
    module.weights = [tf.Variable(floats(3)) for _ in range(5)]
    module.f = tf.function(lambda x: x * tf.stack(module.weights), [tf.TensorSpec([3])])
    tf.saved_model.save(module, tmp_path, module.f)
    index = tmp_path / "variables/variables.index"
    plain = index.read_bytes()
    assert index.write_bytes(compressed_index(plain)) < len(plain)
    loaded = tf.saved_model.load(tmp_path)
    want = loaded.f(x := floats(3))
    assert_close([ferrule.compile(tmp_path)(x)], [want])
