"""What each of TVM's modules offers, in every generation at once.

A line names a file of this package, and then what comes from it: `name`, `spelling=name`, or with no names,
everything public that the file defines. `+module` takes in another module.
"""

_ERRORS = "TVMError=Error InternalError=Error DiagnosticError=Error OpError=Error OpAttributeInvalid=Error"
_DEVICES = (
    "cpu gpu cuda vulkan opencl cl=opencl metal rocm ext_dev device context=device Device TVMContext=Device"
)
_NODES = """Add Sub Mul Div Mod FloorDiv FloorMod Min Max EQ NE LT LE GT GE And Or Not Cast Select IntImm \
    UIntImm=IntImm FloatImm Var SizeVar=Var PrimExpr Expr=PrimExpr ExprOp=PrimExpr Any=Any_"""
_TENSORS = "placeholder compute reduce_axis thread_axis tag_scope Tensor TensorSlice ComputeOp PlaceholderOp"

MODULES = {
    "": f"""
        _base convert DataType TVMType=DataType TVMError=Error
        _devices {_DEVICES}
        _functions register_func register_global_func=register_func get_global_func get_env_func=EnvFunc
        _functions Object register_object register_node=register_object register_extension=register_object
        _scalars const
        _intrinsics
        _tensors placeholder compute reduce_axis thread_axis tag_scope Range
        _schedules create_schedule
        _kernels lower build
        _passes build_config
        _json save_json load_json
        _module IRModule
        _executors compile=build
        _utilities int32 float32
    """,
    "_ffi": """
        _base TVMError=Error
        _functions _init_api=init_api register_func get_global_func register_object list_global_func_names
        _functions remove_global_func
    """,
    "arith": "_intrinsics Analyzer",
    "container": """
        _base Array Map
        _tensors Range
    """,
    "contrib": "",
    "contrib.graph_executor": "_graph_executor GraphModule create",
    "contrib.pickle_memoize": "_utilities memoize",
    "contrib.utils": "_utilities tempdir",
    "driver": "_kernels lower build",
    "error": f"_base {_ERRORS} OpNotImplemented=UnsupportedError OpAttributeUnImplemented=UnsupportedError",
    "ir": """
        _base Array Map Attrs DictAttrs=Attrs Node Span SourceName make_node PrimType=DataType
        _json save_json load_json structural_equal assert_structural_equal structural_hash
        _scalars PrimExpr
        _tensors Range
        _functions EnvFunc
        _types Type TensorType TupleType FuncType RelayRefType=RefType TypeVar GlobalTypeVar IncompleteType
        _types TypeCall TypeRelation TypeKind=Kind Constructor TypeData
        _expressions Expr RelayExpr=Expr RelaxExpr=Expr BaseFunc=Function GlobalVar Op Call
        _module IRModule
        _relax.types VDevice
    """,
    "ir_pass": """
        _intrinsics Simplify=simplify CanonicalSimplify=simplify
        _json Equal=structural_equal
    """,
    "make": f"""
        _base node=make_node
        _scalars {_NODES}
        _tensors Range
    """,
    "runtime": f"""
        _base convert DataType String Node
        _scalars const
        _devices {_DEVICES}
        _targets enabled
        _arrays NDArray Tensor=NDArray tensor=array empty from_dlpack save_param_dict load_param_dict
        _functions Object PackedFunc
        _libraries Module load_module load=load_module BenchmarkResult
        _values ShapeTuple
        _executors Executable
    """,
    "runtime.container": """
        _values ADT Datatype=ADT tuple_object ShapeTuple
        _base String
        _arrays Tensor=NDArray
    """,
    "runtime.ndarray": f"""
        _arrays NDArray array empty from_dlpack
        _devices {_DEVICES}
    """,
    "runtime.vm": "_executors Executable VirtualMachine",
    "target": "_targets Target TargetKind create current_target cuda=cuda_target",
    "te": f"""
        _scalars const
        _intrinsics
        _tensors {_TENSORS}
        _schedules create_schedule Schedule Stage
    """,
    "te.hybrid": "_hybrid script",
    "te.schedule": """
        _schedules
        _tensors IterVar
    """,
    "te.tensor": f"_tensors {_TENSORS} Operation",
    "testing": "_testing",
    "testing.plugin": "_testing pytest_generate_tests",
    "tir": f"""
        _scalars const {_NODES}
        _intrinsics
        _intrinsics pow=power
        _tensors IterVar
    """,
    "transform": "_passes",
    # ---- TOPI ----
    "topi": """
        _topi.math
        _utilities get_const_tuple
    """,
    "topi.generic": "_topi.schedules",
    "topi.image": "_topi.nn resize=_resize resize2d=_resize2d",
    "topi.nn": "_topi.nn",
    "topi.testing": """
        _topi.references
        _topi.schedules get_injective_schedule=_for_target get_elemwise_schedule=_for_target
        _topi.schedules get_broadcast_schedule=_for_target get_reduce_schedule=_for_target
    """,
    "topi.utils": """
        _utilities get_const_int get_const_tuple equal_const_int
        _intrinsics simplify
    """,
    "topi.vision": "_topi.math multibox_prior=_multibox_prior",
    # ---- Relay ----
    "relay": """
        +relay.op
        +relay.ty
        +relay.expr
        +relay.adt
        _base Span SourceName
        _arrays save_param_dict load_param_dict
        _module Module
        _passes build_config module_pass function_pass
        _executors create_executor
        _graph_executor build optimize
        _relay.analysis alpha_equal
        _relay.functors ExprFunctor ExprVisitor ExprMutator
        _relay.prelude Prelude
        _relay.scopes ScopeBuilder
    """,
    "relay.adt": """
        _patterns
        _types Constructor TypeData
    """,
    "relay.analysis": """
        _relay.analysis
        _json structural_hash
    """,
    "relay.backend": "",
    "relay.backend.interpreter": """
        _arrays TensorValue=NDArray
        _values TupleValue ConstructorValue RefValue Closure
        _base Value=Node
        _executors Executor Interpreter=Executor
    """,
    "relay.backend.vm": """
        +runtime.container
        _executors compile VMCompiler Executable VirtualMachine
    """,
    "relay.base": "_base Span SourceName",
    "relay.build_module": """
        _graph_executor build optimize
        _executors create_executor
        _weights bind_params_by_name
        _passes build_config
    """,
    "relay.expr": """
        _expressions Expr Var var GlobalVar Constant const Tuple TupleGetItem TupleWrapper Call Let If
        _expressions Function RefCreate RefRead RefWrite bind
    """,
    "relay.expr_functor": "_relay.functors",
    "relay.frontend": """
        _frontends from_tensorflow
        _onnx from_onnx
    """,
    "relay.ir_pass": """
        +relay.analysis
        _relay.ir_pass infer_type fold_constant dead_code_elimination eliminate_common_subexpr
        _relay.ir_pass to_a_normal_form to_graph_normal_form
    """,
    "relay.loops": "_relay.scopes while_loop",
    "relay.module": "_module Module",
    "relay.op": """
        _ops.elementwise
        _ops.reductions
        _ops.shapes
        _ops.indexing
        _expressions Op get=get_op
        _utilities device_copy=unchanged
    """,
    "relay.op.annotation": "_utilities on_device=unchanged stop_fusion=unchanged checkpoint=unchanged",
    "relay.op.contrib": """
        _ops.windows adaptive_max_pool2d adaptive_avg_pool2d
        _ops.shapes ndarray_size
    """,
    "relay.op.image": """
        _ops.windows resize=_resize_as_in_0_6
        _ops.windows resize1d=_resize1d resize2d=_resize2d resize3d=_resize3d
    """,
    "relay.op.nn": """
        _ops.layers
        _ops.windows
        _ops.layers fast_softmax=softmax
    """,
    "relay.op.vision": "_ops.layers multibox_prior=_multibox_prior",
    "relay.prelude": "_relay.prelude Prelude",
    "relay.scope_builder": "_relay.scopes ScopeBuilder",
    "relay.testing": """
        _relay.testing
        _relay.networks create_workload
        _testing enabled_targets
    """,
    "relay.testing.layers": "_relay.networks conv2d batch_norm_infer dense_add_bias",
    "relay.testing.mlp": "_relay.networks get_workload=mlp",
    "relay.testing.mobilenet": "_relay.networks get_workload=mobilenet",
    "relay.testing.resnet": "_relay.networks get_workload=resnet",
    "relay.transform": """
        _transforms
        _passes
    """,
    "relay.ty": """
        _types Type TensorType TupleType FuncType RefType TypeVar GlobalTypeVar IncompleteType TypeCall
        _types TypeRelation TypeConstraint=TypeRelation Kind TypeKind=Kind scalar_type is_dynamic
        _scalars Any=Any_ ShapeVar=Var
    """,
    # ---- Relax ----
    "relax": """
        _base Span
        _types Type StructInfo=Type TupleType TupleStructInfo=TupleType
        _expressions Expr Call Constant GlobalVar If Tuple TupleGetItem
        _relax.types TensorType ShapeType FuncType ObjectType AnyType=ObjectType ShapeExpr
        _relax.types TensorStructInfo=TensorType ShapeStructInfo=ShapeType FuncStructInfo=FuncType
        _relax.types ObjectStructInfo=ObjectType
        _relax.expressions Var DataflowVar VarBinding Binding=VarBinding MatchCast BindingBlock DataflowBlock
        _relax.expressions SeqExpr Function const prim_value PrimValue=prim_value convert_to_expr get_shape_of
        _relax.builder BlockBuilder
        _executors build VMExecutable=Executable VirtualMachine
        _transforms get_pipeline get_default_pipeline=_default_pipeline
    """,
    "relax.analysis": """
        _relay.analysis free_vars bound_vars all_vars all_global_vars post_order_visit well_formed
        _relay.analysis check_well_formed=well_formed
    """,
    "relax.frontend": "_onnx detach_params",
    "relax.frontend.onnx": "_onnx from_onnx=relax_from_onnx",
    "relax.op": "_relax.ops",
    "relax.op.image": "_relax.nn resize2d=_resize2d",
    "relax.op.nn": "_relax.nn",
    "script": "_relax.script ir_module=_ir_module",
    "script.ir": "_relax.script ir_module=_ir_module",
    "script.relax": """
        _relax.script
        +relax.op
        _relax.script Callable=_callable_type tuple=_tuple
        _relax.types Object=ObjectType Any=ObjectType shape=ShapeExpr
        _relax.expressions const prim_value
    """,
    "script.tir": """
        _relax.script int32=_int32 int64=_int64 float32=_float32
        _intrinsics
    """,
}

# Other names for those modules.
_SAME = {
    "_ffi": "_ffi.base _ffi.function _ffi.registry",
    "container": "ir.container",
    "contrib.graph_executor": "contrib.graph_runtime",
    "contrib.utils": "contrib.util",
    "driver": "driver.build_module build_module",
    "ir": "ir.base ir.expr ir.module ir.type ir.op",
    "runtime": "module runtime.module",
    "runtime.container": "relay.backend.vmobj",
    "runtime.ndarray": "nd ndarray",
    "te.hybrid": "hybrid",
    "te.schedule": "schedule",
    "te.tensor": "tensor",
    "testing": "testing.utils",
    "tir": "tirx tir.expr tir.op expr intrin generic",
    "transform": "ir.transform",
    "topi.generic": "topi.cuda topi.x86 topi.generic.nn",
    "topi.utils": "topi.util",
    "topi.vision": "topi.vision.ssd",
    "relay.analysis": "relay.feature relay.analysis.analysis relay.analysis.feature",
    "relay.backend.vm": "relay.vm",
    "relay.expr": "relay.function",
    "relay.frontend": "relay.frontend.tensorflow relay.frontend.tensorflow2 relay.frontend.onnx",
    "relay.op": "relay.op.op relay.op.tensor relay.op.transform relay.op.reduce",
    "relay.op.annotation": "relay.annotation",
    "relay.op.contrib": "relay.contrib",
    "relay.op.image": "relay.image",
    "relay.op.nn": "relay.nn",
    "relay.op.vision": "relay.vision",
    "relay.testing": "relay.testing.config relay.testing.nat relay.testing.init relay.testing.tf",
    "relay.transform": "relax.transform",
    "relax": "relax.expr relax.ty relax.type",
    "relax.op.image": "script.relax.image",
    "relax.op.nn": "script.relax.nn",
    "script.tir": "script.tirx",
}
ALIASES = {alias: path for path, aliases in _SAME.items() for alias in aliases.split()}

# Files often import these without needing them. So importing one works, and using it is refused.
_EMPTY_MODULES = """
autotvm auto_scheduler meta_schedule rpc parser relay.dataflow_pattern relay.quantize
contrib.cblas contrib.cc contrib.clang contrib.cublas contrib.cudnn contrib.download contrib.nvcc contrib.rocm
"""
_PLACEHOLDERS = """
contrib.nvcc.have_fp16 contrib.nvcc.have_int8 relay.dataflow_pattern.is_op relay.dataflow_pattern.wildcard
relay.prelude.StaticTensorArrayOps relay.testing.check_grad relay.transform.gradient
"""
EMPTY_MODULES, PLACEHOLDERS = _EMPTY_MODULES.split(), _PLACEHOLDERS.split()

# By any part of a dotted name that is not offered: the nearest thing in Ferrule.
_ADVICE = """
autotvm auto_scheduler meta_schedule s_tir dlight
    ferrule.compile chooses its schedules with no tuning
rpc micro
    compile with target= for that machine, copy what Model.save writes, and open it with ferrule.load
frontend
    ferrule.compile takes ONNX, TensorFlow and Keras models as they are
op nn image vision topi qnn
    compose it from ferrule.ops, or write it with ferrule.te.register_operator
te tir tirx make Stage Schedule schedule stmt ir_pass get_source
    ferrule.te has formulas and schedules, and ferrule.te.lower shows their loops
ir_builder extern scan prim_func call_tir call_packed call_extern
    write the loops as a ferrule.te.script
tensorize decl_tensor_intrin decl_buffer
    the library's operators have fast kernels, and ferrule.te.call applies one
transform instrument
    ferrule.ir.optimize shows what the compiler makes of a module, and ferrule.ir.rewrite changes one
fromtext parser parse
    ferrule.ir.parse reads Ferrule's own text form, which astext() writes
gradient check_grad Gradient training
    Ferrule is for inference, so take gradients in the framework that trains
quantize
    quantise the model in its own framework, and give the result to ferrule.compile
contrib
    ferrule.compile generates its own kernels, and ferrule.register_function calls out to others
StaticTensorArrayOps
    Prelude.get_var has tensor arrays, and ferrule.ir.prelude() has arrays of any one type
""".strip().splitlines()
ADVICE = {
    part: line.strip()
    for parts, line in zip(_ADVICE[::2], _ADVICE[1::2], strict=True)
    for part in parts.split()
}
GENERAL_ADVICE = (
    "docs/tvm.md lists what carries over; ferrule.compile takes a model, and ferrule.ir builds one"
)
