#include "import/onnx/converters.h"

namespace ferrule::import::onnx {

const std::map<std::string_view, Converter>& all_converters() {
  static const auto table = [] {
    std::map<std::string_view, Converter> all;
    for (auto family :
         {attention_converters, classifier_converters, control_converters, elementwise_converters,
          feature_converters,   forest_converters,     fused_converters,   fused_attention_converters,
          indexing_converters,  linear_converters,     loss_converters,    norm_converters,
          packing_converters,   quantized_converters,  random_converters,  recurrent_converters,
          reduction_converters, region_converters,     resize_converters,  search_converters,
          sequence_converters,  shape_converters,      signal_converters,  window_converters}) {
      for (const Converter& converter : family())
        FERRULE_ASSERT(all.emplace(converter.name, converter).second);
    }
    return all;
  }();
  return table;
}

}  // namespace ferrule::import::onnx
