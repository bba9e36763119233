"""`gpumend break`: what can be asked for, what it does to a simulated machine, and how the request gets there."""
