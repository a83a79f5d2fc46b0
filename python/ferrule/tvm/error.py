"""TVM's exceptions, which are Ferrule's."""

from ferrule._errors import Error as DiagnosticError
from ferrule._errors import Error as InternalError
from ferrule._errors import Error as OpAttributeInvalid
from ferrule._errors import Error as OpError
from ferrule._errors import Error as TVMError
from ferrule._errors import UnsupportedError as OpAttributeUnImplemented
from ferrule._errors import UnsupportedError as OpNotImplemented
from ferrule.tvm import _namespaces

__all__ = [
    "DiagnosticError",
    "InternalError",
    "OpAttributeInvalid",
    "OpAttributeUnImplemented",
    "OpError",
    "OpNotImplemented",
    "TVMError",
]

_namespaces.refuse_other_names(__name__)
