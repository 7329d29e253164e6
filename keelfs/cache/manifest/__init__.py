"""Manifests: a listing in one mapped file, and a backend that answers from it."""
