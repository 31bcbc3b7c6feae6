"""How well a model fits, alone or beside others."""
