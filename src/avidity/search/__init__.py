"""How a budget is spent: the plan, clonal selection and final training."""
