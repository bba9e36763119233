"""Each check yields a line for each time that its promise was broken. None imports anything from gpumend."""
