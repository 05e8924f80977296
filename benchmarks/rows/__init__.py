"""A module for each row. Its ``measure(bench)`` checks that the work was done, and yields comparisons and notes."""
