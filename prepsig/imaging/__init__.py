"""Rigid registration, resampling, smoothing and masks, for any modality."""
