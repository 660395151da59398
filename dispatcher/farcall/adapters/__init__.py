"""A session's tools, for an agent loop of your own. Import the module of your framework; each needs its extra."""
