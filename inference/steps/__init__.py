"""The four steps of the default recipe, one module each."""
