"""Teaching cases: which sides are one, and the thread that keeps their files."""
