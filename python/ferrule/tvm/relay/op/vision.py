"""Operators for detection."""

from ferrule.tvm import _namespaces
from ferrule.tvm._ops.layers import _multibox_prior as multibox_prior
from ferrule.tvm._ops.regions import get_valid_counts, roi_align

__all__ = ["get_valid_counts", "multibox_prior", "roi_align"]

_namespaces.refuse_other_names(__name__)
