"""Texts, tagged sentences and word vectors."""
