"""The graph that features lower to: its nodes, its steps, its inputs and its results."""
