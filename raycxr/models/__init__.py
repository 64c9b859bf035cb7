"""Trunks, the head, and the runtime that serves a trunk."""
