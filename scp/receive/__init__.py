"""The store SCP: accept associations, and spool their instances."""
