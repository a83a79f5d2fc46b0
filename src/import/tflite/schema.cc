#include "import/tflite/schema.h"

#include <array>
#include <sstream>

namespace ferrule::import::tflite {
namespace {

std::string builtin_name(int64_t code) {
  static const std::vector<std::string> names = [] {
    std::istringstream words(
        "ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE "
        "EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D "
        "LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 "
        "RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL "
        "CUSTOM "
        "EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND "
        "TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE "
        "BIDIRECTIONAL_SEQUENCE_RNN "
        "EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX "
        "MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV "
        "SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT "
        "REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV "
        "REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU "
        "SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU "
        "REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE "
        "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL "
        "PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS "
        "HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE "
        "READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM "
        "MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX "
        "UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT ");
    return std::vector<std::string>(std::istream_iterator<std::string>(words), {});
  }();
  return code >= 0 && code < std::ssize(names) ? names[code] : fmt::format("builtin number {}", code);
}

std::string operator_name(const Record& code) {
  // Codes outgrew their first field.
  std::string name = builtin_name(std::max<int64_t>(code.number<int8_t>(0), code.number<int32_t>(3)));
  return name == "CUSTOM" ? "custom " + std::string(code.bytes(1).substr(0, 200)) : name;
}

template <class T>
const T& entry(const std::vector<T>& list, int64_t number) {
  Record::File::require(number >= 0 && number < std::ssize(list));
  return list[number];
}

std::string_view data_of(const Record& buffer, std::string_view file) {
  auto offset = buffer.number<uint64_t>(1), size = buffer.number<uint64_t>(2);
  if (offset <= 1) return buffer.bytes(0);
  Record::File::require(offset <= file.size() && size <= file.size() - offset);
  return file.substr(offset, size);
}

Tensor decode_tensor(const Record& record, const std::vector<std::string_view>& buffers) {
  Record quantization = record.record(4);
  auto buffer = record.number<uint32_t>(2);
  Tensor tensor{record.bytes(3).substr(0, 1000),
                buffer == 0 ? "" : entry(buffers, buffer),
                record.number<int8_t>(1),
                record.numbers<int32_t>(0),
                record.numbers<int32_t>(7),
                quantization.numbers<float, float>(2),
                quantization.numbers<int64_t>(3),
                quantization.number<int32_t>(6),
                record.number<uint8_t>(5) != 0,
                static_cast<bool>(record.record(6)),
                quantization.number<uint8_t>(4) != 0};
  if (tensor.open_shape.size() != tensor.shape.size()) tensor.open_shape = tensor.shape;
  if (tensor.scales == std::vector<float>{0}) tensor.scales.clear();
  tensor.zeros.resize(tensor.scales.size(), tensor.zeros.empty() ? 0 : tensor.zeros[0]);
  return tensor;
}

Subgraph decode_subgraph(const Record& record, const std::vector<std::string>& operators,
                         const std::vector<std::string_view>& buffers) {
  Subgraph graph{
      map(record.records(0), [&](const Record& tensor) { return decode_tensor(tensor, buffers); })};
  auto tensors = [&](const Record& owner, int field, int64_t least = 0) {
    Ints numbers = owner.numbers<int32_t>(field);
    for (int64_t number : numbers)
      Record::File::require(number >= least && number < std::ssize(graph.tensors));
    return numbers;
  };
  graph.inputs = tensors(record, 1);
  graph.outputs = tensors(record, 2);
  graph.operators = map(record.records(3), [&](const Record& op) {
    return Operator{entry(operators, op.number<uint32_t>(0)), tensors(op, 1, -1), tensors(op, 2),
                    op.record(4)};
  });
  return graph;
}

}  // namespace

DType Tensor::dtype() const {
  constexpr std::array<std::string_view, 19> names = {
      "float32", "float16",   "int32",  "uint8",   "int64",      "string", "bool",
      "int16",   "complex64", "int8",   "float64", "complex128", "uint64", "resource",
      "variant", "uint32",    "uint16", "int8",    "bfloat16"};
  std::string known =
      type >= 0 && type < std::ssize(names) ? std::string(names[type]) : fmt::format("number {}", type);
  if (std::optional<DType> dtype = parse_dtype(known)) return *dtype;
  throw Error(ErrorKind::Unsupported, "tensor {} has type {}, which is not supported", quote(name), known);
}

Model decode_model(Record::File& file) {
  Record root = Record::root_of(file);
  std::vector<std::string> operators = map(root.records(1), operator_name);
  auto buffers = map(root.records(4), [&](const Record& buffer) { return data_of(buffer, file.content); });
  Model model{
      map(root.records(2), [&](const Record& graph) { return decode_subgraph(graph, operators, buffers); })};
  Record::File::require(!model.subgraphs.empty());
  model.signatures = map(root.records(7), [&](const Record& signature) {
    auto number = signature.number<uint32_t>(4);
    entry(model.subgraphs, number);
    auto named = [](const Record& port) {
      return std::pair(port.bytes(0).substr(0, 1000), int64_t{port.number<uint32_t>(1)});
    };
    return Signature{signature.bytes(2), number, map(signature.records(0), named),
                     map(signature.records(1), named)};
  });
  return model;
}

}  // namespace ferrule::import::tflite
