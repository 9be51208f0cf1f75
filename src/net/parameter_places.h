// Where in the training net each parameter acts, for the updaters that treat some apart.
#pragma once

#include <map>
#include <optional>

#include "graph/graph.h"
#include "net/parameters.h"

namespace lionet {

// [rows, columns] of a matrix, or of filters with one in each row. Other parameters have none.
std::optional<Shape> MatrixShape(const Parameter& parameter);

// Sets `is_hidden_matrix`, given the forward pass and its inputs that are parameters. A matrix is
// hidden if data is multiplied or convolved with it, and the result goes on to another such matrix.
// So a head is not hidden. Neither is a table whose rows are looked up.
void MarkHiddenMatrices(const Graph& forward, const std::map<ValueId, Parameter*>& inputs);

// Sets `layers_after`. In a net with rounds (see net/rounds.h), each round is a layer, and so is
// what lies before, between or after them. In any other, a layer's parameters agree in their names
// up to the last dot. A layer without a matrix, such as a norm, belongs to the one before.
void CountLayers(ParameterTable& table);

}  // namespace lionet
