"""A network's description, and the networks that are built from one."""
