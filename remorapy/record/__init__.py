"""What is recorded, and how it is laid out on disk."""
