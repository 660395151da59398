"""The programs of a run's processes. Each writes what it does to its own journal, outside the product."""
