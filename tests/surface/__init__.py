"""The public surface, read from the product and kept in `snapshots/`, one fact a line.

    python -m tests.surface                  # records additions, and refuses breaks
    python -m tests.surface --allow-breaks   # records everything
    python -m tests.surface --check          # writes nothing; test_surface.py runs this

A line that is removed or changed is a break. An addition that would break a program, such as a required
argument, changes a line too: all that a function, command or request requires is one fact.

Not covered: behaviour, which scope a route needs, what commands print, logs, and the bodies of AG-UI, MCP
and ATP, which their own specifications fix.
"""
