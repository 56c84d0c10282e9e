"""Other libraries on the clicks table. Each module runs in an environment of its own."""
