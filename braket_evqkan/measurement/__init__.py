"""Counts to estimates: postselection, error bars, mitigation and shot allocation."""
