helm upgrade gpumend charts/gpumend -n gpumend --reset-then-reuse-values
