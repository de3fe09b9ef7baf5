"""From programs over arrays to their exact sets of minimizers."""
