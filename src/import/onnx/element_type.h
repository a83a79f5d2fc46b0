#pragma once

#include "import/item.h"

namespace ferrule::import::onnx {

struct NarrowFormat;

/// How a float that does not fit a narrower one is cast to it.
struct Narrowing {
  bool saturates = true;
  std::string power_rounding = "up";  ///< For a type that holds only powers of two.
};

/// The type of a tensor's elements: a dtype, or one that stays `Encoded`, as strings and most of 2 to 8 bits
/// do.
class ElementType {
 public:
  ElementType(DType dtype) : dtype_(dtype) {}  // NOLINT(google-explicit-constructor)
  /// By its number in onnx.proto. Throws, naming the type, unless Ferrule has it.
  static ElementType numbered(int64_t number);
  static ElementType of(const Item& tensor);
  static ElementType strings() { return numbered(8); }

  bool operator==(const ElementType&) const = default;

  /// Empty for a dtype.
  std::string_view encoded_name() const;
  /// Of the tensors that hold it.
  DType storage() const { return dtype_; }
  int64_t bits() const;
  bool is_float() const;
  /// The least and the greatest value of an integer type.
  std::pair<double, double> range() const;

  /// The tensor of this type that `stored` holds.
  Item hold(const Value& stored) const;
  /// A cast to this type.
  Item convert(const Value& x, const Narrowing& how = {}) const;

 private:
  explicit ElementType(const NarrowFormat& narrow) : dtype_(DType::U8), narrow_(&narrow) {}
  friend Value decoded(const Item& tensor);

  DType dtype_;
  const NarrowFormat* narrow_ = nullptr;
  bool is_string_ = false;
};

/// The tensor that holds the elements of `tensor`.
const Value& stored(const Item& tensor);
/// Its values, which for a narrow type are f32, i8 or u8.
Value decoded(const Item& tensor);

/// Throws unless the element type of this number is a dtype.
DType dtype_of(int64_t number);

}  // namespace ferrule::import::onnx
