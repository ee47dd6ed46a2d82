// The Open Inference Protocol's JSON, with Triton's extension for binary tensors.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "serving/requests/request.h"

namespace lockstep {

// It says how much of a body is JSON. Binary tensors follow that.
inline constexpr const char* kJsonLengthHeader = "Inference-Header-Content-Length";

struct HttpInferRequest {
  InferRequest request;
  // The outputs that go as binary tensors.
  std::set<std::string> binary;
};

HttpInferRequest parse_infer_body(std::string_view body, std::optional<size_t> json_bytes);

struct HttpInferResponse {
  std::string body;
  std::optional<size_t> json_bytes;
};

HttpInferResponse infer_body(const std::string& model, const HttpInferRequest& asked,
                             const InferResult& result);

}  // namespace lockstep
