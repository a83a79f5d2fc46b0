"""Resizing, and sampling."""

from ferrule.tvm import _namespaces
from ferrule.tvm._ops.regions import affine_grid, crop_and_resize, grid_sample
from ferrule.tvm._ops.windows import _resize1d as resize1d
from ferrule.tvm._ops.windows import _resize2d as resize2d
from ferrule.tvm._ops.windows import _resize3d as resize3d
from ferrule.tvm._ops.windows import _resize_as_in_0_6 as resize

__all__ = ["affine_grid", "crop_and_resize", "grid_sample", "resize", "resize1d", "resize2d", "resize3d"]

_namespaces.refuse_other_names(__name__)
