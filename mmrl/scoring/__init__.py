"""The task interface, and the parsing that tasks share. Nothing here imports torch."""
