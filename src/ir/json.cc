#include "ir/json.h"

#include <nlohmann/json.hpp>
#include <ranges>

#include "ir/op.h"
#include "ir/scalar.h"
#include "ir/walk.h"
#include "support/overloaded.h"
#include "support/stack.h"

namespace ferrule::ir {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array<const char*, std::variant_size_v<Attr>> attr_tags = {"none", "bool",  "int",  "float",
                                                                          "text", "dtype", "ints", "sizes"};

template <class T>
concept Pair = requires(T pair) { pair.second; };

class JsonWriter {
 public:
  std::string write(const Document& document) {
    Json root = encode(document);
    // Sizes are made in the order of their ages, which decides the order of the terms of a sum.
    std::ranges::sort(sizes_, {}, [](const Dim& size) { return size->value; });
    for (size_t age = 0; age < sizes_.size(); ++age) scalars_[scalar_numbers_[sizes_[age]]]["age"] = age;
    Json whole = Json::object();
    whole["ferrule"] = json_version;
    whole["scalars"] = std::move(scalars_);
    whole["nodes"] = std::move(nodes_);
    whole["root"] = std::move(root);
    return whole.dump();
  }

 private:
  /// Children come before their parents.
  Json encode(const Ref& root) {
    if (!root) return nullptr;
    for (std::vector<Ref> pending = {root}; !pending.empty();) {
      Ref next = pending.back();
      size_t waiting = pending.size();
      if (!node_numbers_.contains(next)) {
        for_each_child(next, [&](const Ref& child, bool) {
          if (!node_numbers_.contains(child)) pending.push_back(child);
        });
        if (pending.size() > waiting) continue;
        Json entry = {{"kind", to_string(next.kind())}};
        dispatch(next, [&](const auto& fields) { entry.update(encode(fields)); });
        if (next.origin()) entry["origin"] = encode(to_string(next.origin()));
        node_numbers_[next] = nodes_.size();
        nodes_.push_back(std::move(entry));
      }
      pending.pop_back();
    }
    return node_numbers_[root];
  }

  Json encode(const Dim& dim) {
    if (auto known = scalar_numbers_.find(dim); known != scalar_numbers_.end()) return known->second;
    require_stack();
    Json entry = {{"op", dim == any_size() ? "any" : name_of(dim->op)}, {"dtype", encode(dim->dtype)}};
    if (is_const(dim))
      entry["value"] = is_float(dim->dtype) ? encode(as_real(dim).value_or(0)) : Json(dim->value);
    if (dim->op == arith::Op::Var && dim != any_size())
      entry["name"] = encode(sizes_.emplace_back(dim)->name);
    if (!dim->args.empty()) entry["args"] = encode(dim->args);
    scalars_.push_back(std::move(entry));
    return scalar_numbers_[dim] = scalars_.size() - 1;
  }

  Json encode(const Document& document) {
    require_stack();
    return std::visit(Overloaded{[&](const Ref& node) { return Json{{"node", encode(node)}}; },
                                 [&](const Dim& scalar) { return Json{{"scalar", encode(scalar)}}; },
                                 [&](const Document::Map& map) { return Json{{"map", encode(map)}}; },
                                 [&](const auto& plain) { return encode(plain); }},
                      document.content);
  }

  Json encode(const Attr& attr) {
    return std::visit([&](const auto& value) { return Json{{attr_tags[attr.index()], encode(value)}}; },
                      attr);
  }

  Json encode(const runtime::Tensor& tensor) {
    return {{"dtype", encode(tensor.dtype)}, {"shape", tensor.shape}, {"bytes", to_hex(tensor.bytes())}};
  }

  static Json encode(const std::string& text) {
    return is_utf8(text) ? Json(text) : Json{{"hex", to_hex(text)}};
  }
  static Json encode(double real) {
    return std::isfinite(real) ? Json(real) : Json{{"float", fmt::format("{}", real)}};
  }
  static Json encode(DType dtype) { return dtype == DType::Unknown ? Json() : Json(to_string(dtype)); }
  static Json encode(Kind kind) { return to_string(kind); }
  static Json encode(const OpDef* op) { return op->name; }
  static Json encode(std::monostate /*open*/) { return nullptr; }

  /// Attributes go by name, so an operator can gain more.
  Json encode(const OpCall& call) {
    Json attrs = Json::object();
    for (size_t i = 0; i < call.attrs.size(); ++i) attrs[call.op->attrs[i].name] = encode(call.attrs[i]);
    return {{"op", call.op->name}, {"attrs", std::move(attrs)}, {"args", encode(call.args)}};
  }

  template <class T>
  Json encode(const T& value) {
    if constexpr (std::is_integral_v<T>) {
      return value;
    } else if constexpr (node_handle<T>) {
      return encode(static_cast<const Ref&>(value));
    } else if constexpr (is_optional<T>) {
      return value ? encode(*value) : Json();
    } else if constexpr (Pair<T>) {
      return Json::array({encode(value.first), encode(value.second)});
    } else if constexpr (std::ranges::range<T>) {
      Json list = Json::array();
      for (const auto& item : value) list.push_back(encode(item));
      return list;
    } else {
      Json fields = Json::object();
      for_each_field(value,
                     [&](const char* name, const auto& field, auto...) { fields[name] = encode(field); });
      return fields;
    }
  }

  Json scalars_ = Json::array(), nodes_ = Json::array();
  std::unordered_map<Ref, size_t> node_numbers_;
  std::unordered_map<Dim, size_t> scalar_numbers_;
  Dims sizes_;
};

class JsonReader {
 public:
  Document read(const Json& whole) {
    if (!whole.is_object() || !whole.contains("ferrule")) throw malformed("it has no version");
    if (whole["ferrule"] != json_version) {
      throw Error(ErrorKind::Format, "this JSON has format version {}, but this Ferrule reads version {}",
                  whole["ferrule"].is_number() ? whole["ferrule"].dump() : "?", json_version);
    }
    read_scalars(list(whole.at("scalars")));
    for (const Json& entry : list(whole.at("nodes"))) nodes_.push_back(read_node(entry));
    return get<Document>(whole.at("root"));
  }

  static Error malformed(std::string_view how) {
    return {ErrorKind::Format, "this is not Ferrule's JSON, or it is damaged: {}", printable(how)};
  }

 private:
  static const Json::array_t& list(const Json& json) {
    if (!json.is_array()) throw malformed("a list is missing");
    return json.get_ref<const Json::array_t&>();
  }

  template <class T>
  T get(const Json& json) {
    T value{};
    decode(json, value);
    return value;
  }

  void read_scalars(const Json::array_t& entries) {
    std::multimap<int64_t, size_t> by_age;
    for (size_t i = 0; i < entries.size(); ++i) {
      if (entries[i].at("op") == "var") by_age.emplace(get<int64_t>(entries[i].at("age")), i);
    }
    Dims sizes(entries.size());
    for (auto [age, i] : by_age) sizes[i] = arith::size_var(get<std::string>(entries[i].at("name")));
    for (size_t i = 0; i < entries.size(); ++i)
      scalars_.push_back(sizes[i].defined() ? sizes[i] : read_scalar(entries[i]));
  }

  Dim read_scalar(const Json& entry) {
    auto op = get<std::string>(entry.at("op"));
    auto dtype = get<DType>(entry.at("dtype"));
    if (op == "any") return any_size();
    if (dtype == DType::Unknown) throw malformed("a scalar has no dtype");
    if (op != "const")
      return apply_checked(op == "cast" ? to_string(dtype) : op, get<Dims>(entry.at("args")));
    return is_float(dtype) ? arith::real(dtype, get<double>(entry.at("value")))
                           : arith::integer(dtype, get<int64_t>(entry.at("value")));
  }

  Ref read_node(const Json& entry) {
    Origin origin =
        entry.contains("origin") ? Origin("", printable(get<std::string>(entry["origin"]))) : Origin();
    auto kind = get<std::string>(entry.at("kind"));
#define FERRULE_READ(name) \
  if (kind == #name) return Ref::make(get<name>(entry), origin);
    FERRULE_IR_NODES(FERRULE_READ)
#undef FERRULE_READ
    throw malformed("there is no kind of node " + quote(kind));
  }

  template <class T>
  static const T& earlier(const Json& number, const std::vector<T>& table) {
    if (!number.is_number_unsigned() || number.get<size_t>() >= table.size())
      throw malformed("something refers to what does not come before it");
    return table[number.get<size_t>()];
  }

  void decode(const Json& json, Ref& node) { node = json.is_null() ? Ref() : earlier(json, nodes_); }
  void decode(const Json& json, Dim& dim) { dim = earlier(json, scalars_); }
  static void decode(const Json& json, bool& flag) { flag = json.get<bool>(); }
  static void decode(const Json& /*json*/, std::monostate& /*open*/) {}

  static void decode(const Json& json, int64_t& integer) {
    if (!json.is_number_integer() || (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX))
      throw malformed("an integer is missing");
    integer = json.get<int64_t>();
  }

  static void decode(const Json& json, double& real) {
    real = json.is_object() ? std::strtod(json.at("float").get<std::string>().c_str(), nullptr)
                            : json.get<double>();
  }

  static void decode(const Json& json, std::string& text) {
    std::optional<std::string> bytes =
        json.is_object() ? from_hex(json.at("hex").get<std::string>()) : json.get<std::string>();
    if (!bytes) throw malformed("a text is not hexadecimal");
    text = std::move(*bytes);
  }

  void decode(const Json& json, DType& dtype) {
    std::optional<DType> named = json.is_null() ? DType::Unknown : parse_dtype(get<std::string>(json));
    if (!named) throw malformed("there is no dtype " + json.dump());
    dtype = *named;
  }

  void decode(const Json& json, Kind& kind) {
    std::optional<Kind> named = parse_kind(get<std::string>(json));
    if (!named) throw malformed("there is no kind " + json.dump());
    kind = *named;
  }

  void decode(const Json& json, runtime::Tensor& tensor) {
    auto filled = tensor_from_hex(get<DType>(json.at("dtype")), get<Ints>(json.at("shape")),
                                  json.at("bytes").get_ref<const std::string&>());
    if (!filled) throw malformed("a constant's bytes do not fill its shape");
    tensor = std::move(*filled);
  }

  template <size_t I = 0>
  void decode(const Json& json, Attr& attr) {
    if constexpr (I == attr_tags.size()) {
      throw malformed("an attribute has no type");
    } else if (json.contains(attr_tags[I])) {
      decode(json[attr_tags[I]], attr.emplace<I>());
    } else {
      decode<I + 1>(json, attr);
    }
  }

  void decode(const Json& json, OpCall& call) {
    auto name = get<std::string>(json.at("op"));
    const OpDef* op = find_op(name);
    if (op == nullptr) throw Error(ErrorKind::Unsupported, "there is no operator {}", quote(name));
    call = {op, op->defaults(), get<Exprs>(json.at("args"))};
    for (const auto& attr : json.at("attrs").items())
      call.attrs[op->attr_position(attr.key())] = get<Attr>(attr.value());
    op->require_form(call.attrs, op->min_operands);
  }

  void decode(const Json& json, Number& number) {
    number.value = get<Dim>(json.at("value"));
    if (!is_const(number.value) ||
        !contains(std::array{DType::Bool, DType::I64, DType::F64}, number.value->dtype))
      throw malformed("a number is not a bool, i64 or f64 constant");
  }

  template <node_handle Handle>
  void decode(const Json& json, std::map<std::string, Handle>& definitions) {
    for (auto& [name, node] : get<std::vector<std::pair<std::string, Ref>>>(json)) {
      if (!definitions.emplace(name, node).second) throw malformed(quote(name) + " is defined twice");
    }
  }

  void decode(const Json& json, Document& document) {
    require_stack();
    auto& content = document.content;
    if (json.is_boolean()) {
      content = get<bool>(json);
    } else if (json.is_number_integer()) {
      content = get<int64_t>(json);
    } else if (json.is_number() || json.contains("float")) {
      content = get<double>(json);
    } else if (json.is_string() || json.contains("hex")) {
      content = get<std::string>(json);
    } else if (json.is_array()) {
      content = get<Document::List>(json);
    } else if (json.contains("node")) {
      content = get<Ref>(json["node"]);
    } else if (json.contains("scalar")) {
      content = get<Dim>(json["scalar"]);
    } else if (!json.is_null()) {
      content = get<Document::Map>(json.at("map"));
    }
  }

  template <class T>
  void decode(const Json& json, T& value) {
    if constexpr (node_handle<T>) {
      decode(json, static_cast<Ref&>(value));
    } else if constexpr (is_optional<T>) {
      if (!json.is_null()) decode(json, value.emplace());
    } else if constexpr (Pair<T>) {
      decode(json.at(0), value.first);
      decode(json.at(1), value.second);
    } else if constexpr (std::ranges::range<T>) {
      for (const Json& item : list(json)) decode(item, value.emplace_back());
    } else {
      for_each_field(value, [&](const char* name, auto& field, auto...) { decode(json.at(name), field); });
    }
  }

  Dims scalars_;
  std::vector<Ref> nodes_;
};

/// The library parses without recursing, but copies with it. Its own callback, which is told the depth, takes
/// quadratic time over a list of objects.
void require_shallow(std::string_view text) {
  constexpr int64_t deepest = 1000;
  bool in_string = false;
  for (int64_t at = 0, depth = 0; at < std::ssize(text); at += text[at] == '\\' ? 2 : 1) {
    in_string = in_string != (text[at] == '"');
    if (!in_string)
      depth += text[at] == '[' || text[at] == '{' ? 1 : text[at] == ']' || text[at] == '}' ? -1 : 0;
    if (depth > deepest) throw JsonReader::malformed(fmt::format("it is nested more than {} deep", deepest));
  }
}

}  // namespace

std::string to_json(const Document& document) { return JsonWriter().write(document); }

bool is_json_form(std::string_view content) {
  if (content.starts_with("\xEF\xBB\xBF")) content.remove_prefix(3);
  size_t first = content.find_first_not_of(" \t\r\n");
  // A protocol buffer may start with a line feed and a brace too, but not with a key in quotes after them.
  size_t second = content.find_first_not_of(" \t\r\n", first + 1);
  return second != std::string_view::npos && content[first] == '{' && content[second] == '"' &&
         content.find("\"ferrule\"") != std::string_view::npos;
}

Document from_json(std::string_view text) {
  require_shallow(text);
  try {
    return JsonReader().read(Json::parse(text));
  } catch (const Json::exception& error) {
    std::string_view message = error.what();
    throw JsonReader::malformed(message.substr(message.find(' ') + 1, 300));
  }
}

}  // namespace ferrule::ir
