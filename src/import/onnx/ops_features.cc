// What classical pipelines do to their features and labels, before and after a model.

#include "import/gather.h"
#include "import/onnx/converters.h"
#include "import/onnx/scores.h"
#include "ops/core/indexing.h"

namespace ferrule::import::onnx {
namespace {

Value extract_features(Node& n) {
  Value x = with_rank(n.input(0), std::max<int64_t>(n.input(0).rank(), 2));
  return gather(x, reshape(n.input(1), {n.input(1).count()}), x.rank() - 1);
}

Value binarize(Node& n) {
  Value x = n.input(0);
  return cast(x.dtype(), n.float_attr("threshold", 0) < cast(DType::F64, x));
}

Value scale_features(Node& n) {
  Value x = n.input(0).dtype() == DType::F64 ? n.input(0) : cast(DType::F32, n.input(0));
  auto given = [&](const char* name, double absent) {
    return n.vector(x.dtype(), n.floats_attr(name, std::vector{absent}));
  };
  return reshape(cast(DType::F32, (x - given("offset", 0)) * given("scale", 1)), x.shape());
}

Value normalize_rows(Node& n) {
  Value x = cast(DType::F32, feature_rows(n));
  std::string kind = n.choice("norm", {"MAX", "L1", "L2"});
  Value norm = kind == "MAX"  ? reduce("max", x, {1})
               : kind == "L1" ? reduce("add", abs(x), {1})
                              : sqrt(reduce("add", x * x, {1}));
  return reshape(where(equal(norm, 0), x, x / norm), n.input(0).shape());
}

Value impute(Node& n) {
  Value x = n.input(0);
  Value replaced = cast(x.dtype(), n.scalar(n.int_attr("replaced_value_int64", 0)));
  double replaced_float = n.float_attr("replaced_value_float", 0);
  Value fills = cast(x.dtype(), n.vector(n.ints_attr("imputed_value_int64s", Ints())));
  std::vector<double> float_fills = n.floats_attr("imputed_value_floats", std::vector<double>());
  if (is_float(x.dtype())) {
    replaced = x.scalar(replaced_float);
    fills = n.vector(x.dtype(), float_fills);
  }
  return where(equal(x, replaced) | (is_nan(x) & is_nan(replaced)), fills, x);
}

Value join_features(Node& n) {
  Ints widths = n.ints_attr("inputdimensions");
  if (widths.size() != n.input_count()) throw n.error("inputdimensions must have an entry for each input");
  return concatenate(map(iota(0, std::ssize(widths)),
                         [&](int64_t i) {
                           Value x = with_rank(cast(DType::F32, n.input(i)),
                                               std::max<int64_t>(n.input(i).rank(), 2));
                           x = merge_axes(x, 1, x.rank());
                           return pad_axis(x, 1, 0, widths[i] - x.dim(1));
                         }),
                     1);
}

/// The first input, in the dtype of the keys that it is looked for among.
Value as_keys(Node& n, const Item& keys) {
  auto is_text = [](const Item& item) { return ElementType::of(item) == ElementType::strings(); };
  if (is_text(keys) != is_text(n.item(0)))
    throw Error(ErrorKind::Type, "{}: of its input and its keys, only one is strings", n.op_type());
  return cast(stored(keys).dtype(), stored(n.item(0)));
}

Item translate(Node& n, const Item& keys, const Item& values, const Item& absent) {
  if (ElementType::of(values) != ElementType::of(absent))
    throw Error(ErrorKind::Type, "{}: its default is not of the type of its values", n.op_type());
  auto flat = [](const Item& list) { return reshape(stored(list), {stored(list).count()}); };
  return ElementType::of(values).hold(
      look_up(flat(keys), flat(values), as_keys(n, keys), reshape(stored(absent), {})));
}

/// The list whose attribute starts with `role`.
Item typed_list(Node& n, const std::string& role) {
  if (n.has_attr(role + "_strings")) return n.words_attr(role + "_strings");
  if (n.has_attr(role + "_floats")) return n.vector(DType::F32, n.floats_attr(role + "_floats"));
  return n.has_attr(role + "_tensor") ? n.tensor_attr(role + "_tensor")
                                      : n.vector(n.ints_attr(role + "_int64s"));
}

Item default_for(Node& n, const Item& values) {
  Item word = n.word_attr("default_string", "_Unused");
  Value whole = n.scalar(n.int_attr("default_int64", -1));
  double real = n.float_attr("default_float", -0.0);
  if (n.has_attr("default_tensor")) return n.tensor_attr("default_tensor");
  if (ElementType::of(values) == ElementType::strings()) return word;
  return is_float(values.tensor().dtype()) ? values.tensor().scalar(real)
                                           : cast(values.tensor().dtype(), whole);
}

/// From strings to numbers or back, whichever the input is.
Item map_categories(Node& n, Item words, Item numbers) {
  if (ElementType::of(n.item(0)) != ElementType::strings()) std::swap(words, numbers);
  return translate(n, words, numbers, default_for(n, numbers));
}

Item encode_labels(Node& n) {
  if (n.has_attr("classes_strings")) {
    Item words = n.words_attr("classes_strings");
    return map_categories(n, words, ops::positions(n.builder(), stored(words).count()));
  }
  Item values = typed_list(n, "values");
  return translate(n, typed_list(n, "keys"), values, default_for(n, values));
}

Value encode_one_hot(Node& n) {
  Item keys = typed_list(n, "cats");
  const Dim& count = stored(keys).dim(0);
  Value places = position_among(stored(keys), as_keys(n, keys));
  if (!n.flag("zeros", true)) require_all(places < n.scalar(count), "OneHotEncoder: a category is unknown");
  return cast(DType::F32, equal(insert_axis(places, places.rank()), ops::positions(n.builder(), count)));
}

Item zip_map(Node& n) {
  Names words = n.strings_attr("classlabels_strings", {});
  Ints numbers = n.ints_attr("classlabels_int64s", Ints());
  Value rows = feature_rows(n);
  n.builder().require(eq(rows.dim(1), std::ssize(words) + std::ssize(numbers)),
                      "ZipMap: each column must have a key");
  return Maps{rows, words.empty() ? bracketed(numbers) : as_json(words)};
}

/// Counts the n-grams of a pool in rows of tokens.
class GramCounter {
 public:
  explicit GramCounter(Node& n)
      : n_(n), columns_(n.ints_attr("ngram_indexes")), starts_(n.ints_attr("ngram_counts")) {
    n.require_rank(stored(n.item(0)), 1, 2);
    Item pool = typed_list(n, "pool");
    pool_ = stored(pool);
    tokens_ = with_rank(as_keys(n, pool), 2);
    starts_.push_back(pool_.count()->value);
    if (columns_.empty() || std::ranges::min(columns_) < 0 || !std::ranges::is_sorted(starts_) ||
        starts_[0] < 0)
      throw n.error("ngram_indexes or ngram_counts is out of range");
    width_ = Dim(std::min<int64_t>(std::ranges::max(columns_), INT32_MAX)) + 1;
  }

  Value count() const {
    constexpr int64_t most_skipped = 64;
    int64_t least = n_.count_attr("min_gram_length"), most = n_.count_attr("max_gram_length");
    int64_t skipped = n_.int_attr("max_skip_count"), first = 0;
    if (skipped > most_skipped)
      throw n_.unsupported(fmt::format("skipping more than {} tokens", most_skipped));
    // A last column takes whatever is not in the pool.
    Value counts = broadcast(n_.scalar(arith::real(DType::F32, 0)), {tokens_.dim(0), width_ + 1});
    for (int64_t length = 1; length < std::ssize(starts_) && length <= most; ++length) {
      int64_t grams = (starts_[length] - starts_[length - 1]) / length;
      Value pool = reshape(slice_axis(pool_, 0, starts_[length - 1], grams * length), {grams, length});
      Value columns = slice_axis(n_.vector(columns_), 0, std::exchange(first, first + grams), grams);
      for (int64_t step = 1; length >= least && grams > 0 && step <= (length > 1 ? skipped + 1 : 1); ++step) {
        Value places =
            gather(concatenate({columns, reshape(n_.scalar(width_), {1})}, 0), find(pool, step), 0);
        counts = call(ops::ScatterNd{"add"},
                      {counts, coordinates_along(places, 1), broadcast(counts.scalar(1.0), places.shape())});
      }
    }
    return slice_axis(counts, 1, 0, width_);
  }

 private:
  /// Which row of `pool` starts at each position, or their number if none does. Prefixes are numbered in
  /// turn.
  Value find(const Value& pool, int64_t step) const {
    int64_t length = pool.dim(1)->value;
    Dim count = max(tokens_.dim(1) - (length - 1) * step, 0);
    Value known = n_.scalar(0), seen = known, radix = n_.scalar(pool.dim(0) + 1);
    for (int64_t i = 0; i < length; ++i) {
      Value words = drop_axes(slice_axis(pool, 1, i, 1), {1}),
            prefixes = known * radix + position_among(words, words);
      Value tokens = slice_axis(tokens_, 1, min(i * step, tokens_.dim(1)), count);
      seen = position_among(prefixes, seen * radix + position_among(words, tokens));
      known = position_among(prefixes, prefixes);
    }
    return seen;
  }

  Node& n_;
  Ints columns_, starts_;
  Value pool_, tokens_;
  Dim width_;
};

Value weigh_grams(Node& n) {
  Value counts = GramCounter(n).count();
  std::string mode = n.choice("mode", {"TF", "IDF", "TFIDF"});
  std::vector<double> weights = n.floats_attr("weights", std::vector<double>());
  if (mode == "IDF") counts = minimum(counts, 1);
  if (mode != "TF" && !weights.empty()) counts = counts * n.vector(DType::F32, weights);
  return stored(n.item(0)).rank() == 1 ? drop_axes(counts, {0}) : counts;
}

}  // namespace

Converters feature_converters() {
  return {
      {"TfIdfVectorizer", 9, weigh_grams},
      {"ai.onnx.ml.ArrayFeatureExtractor", 1, moving(extract_features)},
      {"ai.onnx.ml.Binarizer", 1, binarize},
      {"ai.onnx.ml.CategoryMapper", 1,
       [](Node& n) {
         return map_categories(n, n.words_attr("cats_strings"), n.vector(n.ints_attr("cats_int64s")));
       }},
      {"ai.onnx.ml.FeatureVectorizer", 1, join_features},
      {"ai.onnx.ml.Imputer", 1, impute},
      {"ai.onnx.ml.LabelEncoder", 1, encode_labels},
      {"ai.onnx.ml.Normalizer", 1, normalize_rows},
      {"ai.onnx.ml.OneHotEncoder", 1, encode_one_hot},
      {"ai.onnx.ml.Scaler", 1, scale_features},
      {"ai.onnx.ml.ZipMap", 1, zip_map},
  };
}

}  // namespace ferrule::import::onnx
