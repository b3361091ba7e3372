"""Backends that keep images on a device and mask them there. Nothing here is imported until one is chosen."""
