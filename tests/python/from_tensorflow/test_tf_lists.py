"""TensorList and TensorArray."""

import numpy as np
import pytest
import tensorflow as tf

import ferrule
from tf_checks import check, check_v1, covers, floats

raw = tf.raw_ops
F32 = {"element_dtype": tf.float32}


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 4), (1, 3, 4)])
@pytest.mark.parametrize("knows", ["sizes", "rank", "nothing"])
@covers("TensorListReserve TensorListSetItem TensorListGetItem TensorListFromTensor TensorListStack")
def test_lists_without_control_flow_need_no_virtual_machine(shape, knows):
    stated = {"element_shape": {"sizes": shape[1:], "rank": [-1] * len(shape[1:]), "nothing": -1}[knows]}

    def function(x):
        items = raw.TensorListReserve(num_elements=shape[0], **stated, **F32)
        for i in range(shape[0]):
            items = raw.TensorListSetItem(input_handle=items, index=i, item=x[-1 - i])
        stacked = raw.TensorListStack(input_handle=items, num_elements=shape[0], **stated, **F32)
        return (
            raw.TensorListGetItem(input_handle=items, index=0, **stated, **F32),
            tf.unstack(stacked, shape[0]),
            raw.TensorListStack(input_handle=raw.TensorListFromTensor(tensor=x, **stated), **stated, **F32),
        )

    check(function, floats(*shape), symbolic=True)


def stack(items, shape=-1):
    return raw.TensorListStack(input_handle=items, element_shape=shape, **F32)


def at_any_length(function, *others, compare=check):
    """With fixed sizes a list stays in the compiler, and with open ones it is an array."""
    compare(function, floats(4, 3), *others, graph=False)
    compare(
        function,
        floats(4, 3),
        *others,
        more=[[floats(7, 3), *others]],
        shapes=[(None, None), *map(np.shape, others)],
        graph=False,
    )


def test_unset_items_are_zeros():
    def function(x, i):
        declared = raw.TensorListReserve(element_shape=tf.shape(x)[1:], num_elements=tf.shape(x)[0], **F32)
        undeclared = raw.TensorListReserve(element_shape=-1, num_elements=tf.shape(x)[0], **F32)
        results = [stack(declared)]
        for index in (1, i):
            undeclared = raw.TensorListSetItem(input_handle=undeclared, index=index, item=x[index])
            results += [
                stack(undeclared),
                raw.TensorListGetItem(input_handle=undeclared, index=0, element_shape=-1, **F32),
            ]
        return results

    at_any_length(function, np.int32(2))


@covers(
    "EmptyTensorList TensorListPushBack TensorListPopBack TensorListLength TensorListResize "
    "TensorListElementShape"
)
def test_lists_that_grow_and_shrink():
    def function(x, n):
        push = lambda i, items: (i + 1, raw.TensorListPushBack(input_handle=items, tensor=x[i % 4] * 2))  # noqa: E731
        empty = raw.EmptyTensorList(element_shape=[-1], max_num_elements=-1, **F32)
        _, items = tf.while_loop(lambda i, _: i < n, push, push(0, empty))
        shorter, last = raw.TensorListPopBack(input_handle=items, element_shape=-1, **F32)
        longer = raw.TensorListSetItem(
            input_handle=shorter, index=n + 1, item=last, resize_if_index_out_of_bounds=True
        )
        return (
            [
                stack(items),
                stack(shorter),
                last,
                stack(longer),
                stack(raw.TensorListResize(input_handle=items, size=n - 2)),
            ],
            raw.TensorListLength(input_handle=longer),
            raw.TensorListElementShape(input_handle=items, shape_type=tf.int64),
        )

    at_any_length(function, np.int32(6))


@covers("TensorListGather TensorListScatter TensorListScatterV2 TensorListScatterIntoExistingList")
def test_gathers_and_scatters():
    def function(x, places):
        backwards = tf.range(tf.shape(x)[0])[::-1]
        items = raw.TensorListScatter(tensor=x, indices=backwards, element_shape=-1)
        longer = raw.TensorListScatterV2(tensor=x[:2], indices=places, element_shape=-1, num_elements=6)
        changed = raw.TensorListScatterIntoExistingList(input_handle=items, tensor=-x[:2], indices=places)
        return (
            stack(longer),
            stack(changed),
            raw.TensorListGather(input_handle=items, indices=places, element_shape=-1, **F32),
        )

    at_any_length(function, np.int32([3, 0]))


@covers("TensorListConcat TensorListConcatV2 TensorListSplit")
def test_items_of_different_sizes():
    def function(x, n):
        pieces = raw.TensorListSplit(
            tensor=x, element_shape=tf.constant(-1), lengths=tf.cast([1, 0, tf.shape(x)[0] - 1], tf.int64)
        )
        add = lambda i, items: (i + 1, raw.TensorListPushBack(input_handle=items, tensor=x[:i]))  # noqa: E731
        _, items = tf.while_loop(lambda i, _: i < n, add, (0, pieces))
        rows = raw.TensorListFromTensor(tensor=x, element_shape=-1)
        return (
            raw.TensorListConcat(input_handle=items, **F32),
            raw.TensorListConcatV2(
                input_handle=rows, element_shape=-1, leading_dims=tf.zeros([0], tf.int64), **F32
            ),
        )

    at_any_length(function, np.int32(3))


def running_totals(x, n):
    rows = tf.TensorArray(tf.float32, tf.shape(x)[0]).unstack(x)
    start = tf.TensorArray(tf.float32, 1, dynamic_size=True, clear_after_read=False).write(0, x[0])

    def step(i, totals):
        total = totals.read(i - 1) + rows.read(i)
        return i + 1, tf.cond(i % 2 > 0, lambda: totals.write(i, total), lambda: totals.write(i, -total))

    totals = tf.while_loop(lambda i, _: i < n, step, (1, start))[1]
    return totals.stack(), totals.size(), totals.gather([2, 0]), totals.concat()


def test_tensor_arrays_of_version_2():
    at_any_length(running_totals, np.int32(4))


@covers(
    "TensorArrayV3 TensorArrayReadV3 TensorArrayWriteV3 TensorArrayGatherV3 TensorArrayScatterV3 "
    "TensorArraySizeV3 TensorArrayConcatV3 TensorArraySplitV3 TensorArrayCloseV3"
)
def test_tensor_arrays_of_version_1():
    def function(x, n):
        pieces = tf.TensorArray(tf.float32, 2, infer_shape=False).split(x, [1, tf.shape(x)[0] - 1])
        second = pieces.read(1)
        with tf.control_dependencies([second]):
            closed = pieces.close()
        with tf.control_dependencies([closed]):
            return running_totals(x, n), tf.identity(second)

    at_any_length(function, np.int32(4), compare=check_v1)


def test_a_loop_that_never_runs_gives_an_empty_stack():
    check(
        lambda x: tf.map_fn(tf.sin, x), floats(0, 3), more=[[floats(2, 3)]], shapes=[(None, 3)], graph=False
    )


def test_a_write_does_not_copy_the_list():
    """Copying a list of a million items in each of as many steps would never end."""

    @tf.function
    def count(n):
        step = lambda i, items: (i + 1, items.write(i, items.read(i - 1) + 2))  # noqa: E731
        return tf.while_loop(lambda i, _: i < n, step, (1, tf.TensorArray(tf.int32, n).write(0, 0)))[
            1
        ].stack()

    np.testing.assert_array_equal(
        ferrule.compile(count, example_inputs=[np.int32(1)])(10**6), np.arange(10**6) * 2
    )


@pytest.mark.parametrize("index", [-1, 3])
def test_indices_out_of_range(index):
    def read(x, i):
        return tf.TensorArray(tf.float32, 3).unstack(x).read(i)

    def write(x, i):
        return tf.TensorArray(tf.float32, 3).write(i, x).stack()

    for function in (read, write, tf.gather):
        model = ferrule.compile(tf.function(function), example_inputs=[floats(3), np.int32(0)])
        with pytest.raises(ferrule.OutOfRangeError):
            model(floats(3), index)
