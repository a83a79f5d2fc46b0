#pragma once

#include "import/onnx/node.h"
#include "ops/arrange.h"

namespace ferrule::import::onnx {

using ops::stack;

const std::map<std::string_view, Converter>& all_converters();
/// For operators that the standard has dropped, and for the versions before a converter's first.
const std::map<std::string_view, Converter>& old_converters();

// One table for each family.
Converters attention_converters();
Converters classifier_converters();
Converters control_converters();
Converters elementwise_converters();
Converters feature_converters();
Converters forest_converters();
Converters fused_converters();
Converters fused_attention_converters();
Converters indexing_converters();
Converters linear_converters();
Converters loss_converters();
Converters norm_converters();
Converters packing_converters();
Converters quantized_converters();
Converters random_converters();
Converters recurrent_converters();
Converters reduction_converters();
Converters region_converters();
Converters resize_converters();
Converters search_converters();
Converters sequence_converters();
Converters shape_converters();
Converters signal_converters();
Converters window_converters();

}  // namespace ferrule::import::onnx
