"""The three resources as typed models, and every key that gpumend writes."""
