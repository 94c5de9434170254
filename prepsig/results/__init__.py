"""What the output folder holds, and how it is written and read."""
