"""Relay's `Prelude`."""

import functools

from ferrule import ir
from ferrule.tvm._expressions import Constructor, GlobalVar
from ferrule.tvm._module import IRModule, standard_module
from ferrule.tvm._relay.standard import tensor_array_text
from ferrule.tvm._types import GlobalTypeVar


@functools.cache
def _tensor_arrays(dtype: str) -> IRModule:
    return IRModule._of(ir.parse(tensor_array_text(dtype), "the tensor arrays"))


class Prelude:
    """Adds its definitions to a module, and has each as an attribute. Tensor arrays come when named."""

    # Once `relay.testing.add_nat_definitions` has added them.
    nat: GlobalTypeVar
    z: Constructor
    s: Constructor

    def __init__(self, mod: IRModule | None = None) -> None:
        self.mod = IRModule() if mod is None else mod
        self.mod.import_from_std("prelude.rly")
        self.l, self.cons, self.nil = self.mod.get_type("List")
        self.optional, self.some, self.none = self.mod.get_type("Option")
        self.tree, self.rose = self.mod.get_type("Tree")
        for name in standard_module("prelude.rly")._functions:
            setattr(self, name, self.mod.get_global_var(name))

    def get_name(self, canonical: str, dtype: str) -> str:
        return f"{canonical}_{dtype}"

    def get_var(self, canonical: str, dtype: str) -> GlobalVar | GlobalTypeVar | Constructor:
        """A function, a type or a constructor of the tensor arrays."""
        if (type_name := self.get_name("tensor_t", dtype)) not in self.mod._types:
            self.mod.update(_tensor_arrays(dtype))
        name = self.get_name(canonical, dtype)
        named = {x.name_hint: x for x in self.mod.get_type(type_name)}
        return named[name] if name in named else self.mod.get_global_var(name)

    get_global_var = get_type = get_tensor_ctor = get_var

    def get_ctor(self, ty_name: str, canonical: str, dtype: str) -> GlobalVar | GlobalTypeVar | Constructor:
        return self.get_var(canonical, dtype)
