"""A throwaway copy of the work folder, in which a program can run without touching the real one."""
