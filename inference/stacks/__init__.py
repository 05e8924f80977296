"""Makes a stack fit for the networks, or says why it is not: its values, angled blocks and reformats."""
