"""The work of each node of the graph, as plain functions on files."""
