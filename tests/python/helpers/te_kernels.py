"""A scripted kernel that is tested alone, and as an operator of a model."""

from ferrule import te


@te.script
def insertion_sort(x):
    """Each row, with the positions that its elements came from."""
    values, order = te.output_tensor(x.shape, x.dtype), te.output_tensor(x.shape, "int16")
    for row in te.parallel(x.shape[0]):
        for i in range(x.shape[1]):
            values[row, i], order[row, i] = x[row, i], i
            for j in range(i, 0, -1):
                if values[row, j - 1] > values[row, j]:
                    values[row, j - 1], values[row, j] = values[row, j], values[row, j - 1]
                    order[row][j - 1], order[row][j] = order[row][j], order[row][j - 1]
    return values, order
