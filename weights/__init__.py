"""The shipped bundle of trained weights, and the format of any bundle."""
