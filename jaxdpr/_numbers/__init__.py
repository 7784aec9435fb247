"""Checking numbers, converting them to arrays, and keeping their digits."""
