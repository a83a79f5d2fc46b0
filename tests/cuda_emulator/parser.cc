#include "parser.h"

#include <map>
#include <unordered_map>

#include "decoder.h"
#include "tokens.h"

namespace emulator {
namespace {

uint64_t round_up(uint64_t bytes, uint64_t alignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

Type parse_type(Tokens& tokens) {
  std::string_view word = tokens.next();
  if (auto type = word.starts_with('.') ? find_type(word.substr(1)) : std::nullopt) return *type;
  fail(Status::InvalidPtx, "\"{}\" is not a type", word);
}

struct Variable {
  std::string_view name;
  uint64_t bytes, alignment;
};

/// What follows a state space, as in `.align 8 .b8 name[64]`.
Variable parse_variable(Tokens& tokens) {
  uint64_t alignment = tokens.take(".align") ? tokens.number() : 1;
  uint64_t element = (parse_type(tokens).bits + 7) / 8, count = 1;
  std::string_view name = tokens.next();
  if (tokens.take("[")) {
    count = tokens.at_number() ? tokens.number() : 0;
    tokens.expect("]");
  }
  return {name, element * count, std::max(alignment, element)};
}

class KernelParser {
 public:
  KernelParser(Tokens& tokens, const std::vector<Variable>& shared) : tokens_(tokens), scopes_(1) {
    kernel_.name = tokens_.next();
    declare("_", {Sink, Register::any_width, true});
    declare("%laneid", {LaneNumber, 32});
    for (auto [name, first] : {std::pair{"%tid", ThreadIndex},
                               {"%ntid", BlockSize},
                               {"%ctaid", BlockIndex},
                               {"%nctaid", GridSize}}) {
      for (uint32_t axis = 0; axis < 3; ++axis)
        declare(fmt::format("{}.{}", name, "xyz"[axis]), {first + axis, 32});
    }
    for (const Variable& variable : shared) declare_shared(variable);
  }

  Kernel parse() && {
    try {
      parse_header();
      parse_scope();
      // Control that reaches the closing brace returns.
      kernel_.code.push_back({.flow = Flow::Exit});
      kernel_.listing.emplace_back("}");
      resolve_branches();
    } catch (const Fault& fault) {
      fail(fault.status, "kernel {}, at `{}`: {}", kernel_.name, statement_, fault.message);
    }
    kernel_.static_shared_bytes = round_up(kernel_.static_shared_bytes, dynamic_shared_alignment_);
    kernel_.constants.push_back({DynamicSharedStart, kernel_.static_shared_bytes});
    return std::move(kernel_);
  }

 private:
  void parse_header() {
    tokens_.expect("(");
    while (tokens_.take(".param")) {
      Variable parameter = parse_variable(tokens_);
      kernel_.parameters.push_back({place(parameter, kernel_.parameter_bytes), parameter.bytes});
      tokens_.take(",");
    }
    tokens_.expect(")");
    while (!tokens_.take("{")) {
      if (tokens_.take(".maxntid")) {
        kernel_.most_threads = tokens_.number();
        while (tokens_.take(",")) *kernel_.most_threads *= tokens_.number();
      } else if (tokens_.take(".minnctapersm") || tokens_.take(".maxnreg")) {
        tokens_.number();
      } else if (!take_pragma()) {
        fail(Status::InvalidPtx, "the directive \"{}\" is unknown", tokens_.peek());
      }
    }
  }

  /// From after an opening brace to after its closing one.
  void parse_scope() {
    scopes_.emplace_back();
    while (!tokens_.take("}")) {
      statement_ = tokens_.statement();
      if (tokens_.take("{")) {
        parse_scope();
      } else if (!take_pragma() && !take_label()) {
        parse_statement();
        tokens_.expect(";");
      }
    }
    scopes_.pop_back();
  }

  bool take_pragma() {
    if (!tokens_.take(".pragma")) return false;
    tokens_.next();
    tokens_.expect(";");
    return true;
  }

  bool take_label() {
    Tokens after = tokens_;
    std::string_view name = after.next();
    if (!after.take(":")) return false;
    if (!labels_.emplace(name, kernel_.code.size()).second)
      fail(Status::InvalidPtx, "{} is defined twice", name);
    tokens_ = after;
    return true;
  }

  void parse_statement() {
    if (tokens_.take(".reg")) {
      parse_registers();
    } else if (tokens_.take(".local")) {
      place(parse_variable(tokens_), kernel_.local_bytes);
    } else if (tokens_.take(".shared")) {
      declare_shared(parse_variable(tokens_));
    } else {
      parse_instruction();
    }
  }

  void parse_registers() {
    int bits = parse_type(tokens_).bits;
    do {
      std::string_view name = tokens_.next();
      if (tokens_.take("<")) {
        for (uint64_t i = 0, count = tokens_.number(); i < count; ++i)
          declare(fmt::format("{}{}", name, i), {kernel_.registers++, bits, true});
        tokens_.expect(">");
      } else {
        declare(name, {kernel_.registers++, bits, true});
      }
    } while (tokens_.take(","));
  }

  void parse_instruction() {
    std::optional<Predicate> guard;
    if (tokens_.take("@")) {
      bool is_negated = tokens_.take("!");
      guard = {parse_value(), is_negated};
      if (guard->value.bits != 1) fail(Status::InvalidPtx, "the guard is not a predicate");
    }
    std::string_view mnemonic = tokens_.next();
    std::vector<Operand> operands;
    if (mnemonic == "bra" || mnemonic == "bra.uni") {
      branches_.emplace(kernel_.code.size(), tokens_.next());
    } else if (tokens_.peek() != ";") {
      do operands.push_back(parse_operand());
      while (tokens_.take(","));
    }
    kernel_.code.push_back(decode(mnemonic, operands));
    kernel_.code.back().guard = guard;
    kernel_.listing.push_back(statement_);
  }

  Operand parse_operand() {
    if (tokens_.take("!")) return {Operand::Negated, {parse_value()}};
    if (tokens_.take("[")) {
      Operand address{Operand::Memory, {parse_value()}, tokens_.take("+") ? tokens_.number() : 0};
      tokens_.expect("]");
      return address;
    }
    if (tokens_.take("{")) {
      Operand list{Operand::List};
      do list.registers.push_back(parse_value());
      while (tokens_.take(","));
      tokens_.expect("}");
      return list;
    }
    Register first = parse_value();
    return tokens_.take("|") ? Operand{Operand::Pair, {first, parse_value()}}
                             : Operand{Operand::Plain, {first}};
  }

  Register parse_value() {
    if (tokens_.at_number()) return constant(tokens_.number());
    std::string name(tokens_.next());
    for (size_t depth = scopes_.size(); depth-- > 0;) {
      if (auto found = scopes_[depth].find(name); found != scopes_[depth].end()) return found->second;
    }
    fail(Status::InvalidPtx, "\"{}\" is not declared", name);
  }

  void resolve_branches() {
    for (auto [at, label] : branches_) {
      statement_ = kernel_.listing[at];
      if (!labels_.contains(label)) fail(Status::InvalidPtx, "there is no such label");
      kernel_.code[at].target = labels_[label];
    }
  }

  void declare(std::string_view name, Register value) {
    if (!scopes_.back().emplace(name, value).second) fail(Status::InvalidPtx, "{} is declared twice", name);
  }

  /// An array without a size stands for the memory that the launch gives.
  void declare_shared(const Variable& variable) {
    if (variable.bytes > 0) {
      place(variable, kernel_.static_shared_bytes);
    } else {
      declare(variable.name, {DynamicSharedStart});
      dynamic_shared_alignment_ = std::max(dynamic_shared_alignment_, variable.alignment);
    }
  }

  /// Puts a variable at the end of its state space, and gives its address there.
  uint64_t place(const Variable& variable, uint64_t& space_bytes) {
    uint64_t address = round_up(space_bytes, variable.alignment);
    space_bytes = address + variable.bytes;
    declare(variable.name, constant(address));
    return address;
  }

  Register constant(uint64_t value) {
    auto [entry, is_new] = constants_.try_emplace(value, kernel_.registers);
    if (is_new) kernel_.constants.push_back({kernel_.registers++, value});
    return {entry->second};
  }

  Tokens& tokens_;
  Kernel kernel_;
  std::string statement_ = ".entry";
  std::vector<std::unordered_map<std::string, Register>> scopes_;
  std::map<uint64_t, uint32_t> constants_;
  std::map<std::string_view, uint32_t> labels_;
  std::map<size_t, std::string_view> branches_;
  uint64_t dynamic_shared_alignment_ = 1;
};

}  // namespace

std::vector<Kernel> parse(std::string_view ptx) {
  Tokens tokens(ptx);
  std::vector<Kernel> kernels;
  std::vector<Variable> shared;
  while (!tokens.peek().empty()) {
    std::string_view directive = tokens.next();
    if (directive == ".version" || directive == ".target") {
      tokens.next();
    } else if (directive == ".pragma") {
      tokens.next();
      tokens.expect(";");
    } else if (directive == ".address_size") {
      tokens.expect("64");
    } else if (directive == ".shared") {
      shared.push_back(parse_variable(tokens));
      tokens.expect(";");
    } else if (directive == ".entry") {
      kernels.push_back(KernelParser(tokens, shared).parse());
    } else if (directive != ".visible" && directive != ".extern") {
      fail(Status::InvalidPtx, "the directive \"{}\" is unknown", directive);
    }
  }
  return kernels;
}

}  // namespace emulator
