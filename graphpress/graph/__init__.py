"""The profiled problem: nodes, options and edges, as JSON and as a DGL graph."""
