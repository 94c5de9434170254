"""Presets and page templates."""
