"""Options for a session and for a run. Those that only tune ONNX Runtime are kept, and have no effect."""

import enum
from typing import NoReturn

from ferrule.onnxruntime import _errors


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _Options:
    def __init__(self) -> None:
        self.log_severity_level, self.log_verbosity_level, self.logid = -1, 0, ""
        self._entries: dict[str, str] = {}

    def _add_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _get_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the options have no entry {key!r}")
        return self._entries[key]


class SessionOptions(_Options):
    def __init__(self) -> None:
        super().__init__()
        self.intra_op_num_threads = self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode, self.execution_order = ExecutionMode.ORT_SEQUENTIAL, ExecutionOrder.DEFAULT
        self.enable_cpu_mem_arena = self.enable_mem_pattern = self.enable_mem_reuse = True
        self.use_per_session_threads = True
        self.enable_profiling = self.use_deterministic_compute = False
        self.optimized_model_filepath, self.profile_file_prefix = "", "onnxruntime_profile_"
        self.fixed_sizes: dict[str, int] = {}

    add_session_config_entry = _Options._add_entry
    get_session_config_entry = _Options._get_entry

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.fixed_sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """The size stays open, which serves this one too."""

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise _errors.NotImplemented(
            "a library of custom operators cannot be used; see ferrule.te.register_operator"
        )

    def add_initializer(self, *arguments: object) -> NoReturn:
        raise _errors.NotImplemented("initializers cannot be given as options; keep them in the model")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer


class RunOptions(_Options):
    def __init__(self) -> None:
        super().__init__()
        self.terminate = self.only_execute_path_to_fetches = False

    add_run_config_entry = _Options._add_entry
    get_run_config_entry = _Options._get_entry
