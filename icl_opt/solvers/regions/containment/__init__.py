"""Deciding whether one region lies in another."""
