"""Side tables: their options, the columns that are held of them, and the nodes that read those."""
