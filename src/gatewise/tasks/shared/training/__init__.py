"""Layers and budgets that several tasks use."""
