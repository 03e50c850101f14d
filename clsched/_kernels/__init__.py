"""Programs and their kernel functions, and what each does to its arguments."""
