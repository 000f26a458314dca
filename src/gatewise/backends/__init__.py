"""Graph in, code out. `plan` and `schedule` decide what runs when; each backend spells it."""
