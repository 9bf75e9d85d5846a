"""Tools for testing allocators, and code that allocates."""
