"""Lists, options, trees and tensor arrays."""

from ferrule.tvm import _namespaces
from ferrule.tvm._relay.prelude import Prelude

__all__ = ["Prelude"]

_namespaces.refuse_other_names(__name__)
