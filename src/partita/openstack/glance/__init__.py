"""Keeps the catalogue of bitstreams and Glance in step."""
