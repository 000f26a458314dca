"""What several tasks use. Only the `training` folders need torch."""
