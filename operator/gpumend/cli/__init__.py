"""The gpumend command. Each command imports what it needs when it runs."""
