/* Takes a graph as its file had it to the canonical form that parser.h describes. */
#pragma once

#include "graph/graph.h"

/* Gives each node a unique name, sorts the graph and its subgraphs, and applies the rules. */
Status lower_model(Graph *graph, const onnxrun_model_options *options);
