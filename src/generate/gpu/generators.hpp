#pragma once

#include <vector>

#include "generate/generate.hpp"

// Each gives its configurations for a problem, or none if it does not take it. Estimates are of the whole
// device, launches included.
namespace strop::generate::gpu {

std::vector<Candidate> tensor_contraction(const Problem& problem);
/// Gives what `tensor_contraction` does, if that is anything.
std::vector<Candidate> contraction(const Problem& problem);
std::vector<Candidate> depthwise_and_pooling(const Problem& problem);
std::vector<Candidate> row_reduction(const Problem& problem);
/// Takes what `element_by_definition` does, and concatenation.
std::vector<Candidate> generic(const Problem& problem);

// These take a problem with an inner one. The first is for CUDA, and the others for the rest, whose launches
// cost more.
std::vector<Candidate> nested_window(const Problem& problem);
std::vector<Candidate> nested_patch(const Problem& problem);
std::vector<Candidate> nested_rows(const Problem& problem);

// These take every case of their operations.
std::vector<Candidate> normalization(const Problem& problem);
std::vector<Candidate> attention(const Problem& problem);
std::vector<Candidate> scatter_and_scan(const Problem& problem);
std::vector<Candidate> selection(const Problem& problem);
std::vector<Candidate> sizes(const Problem& problem);

}  // namespace strop::generate::gpu
