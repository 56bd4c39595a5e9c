"""Decodes the image and audio files that records hold. docs/media.md describes the arrays."""
