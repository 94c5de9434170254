"""The study file, its steps and options, and the list of pipelines."""
