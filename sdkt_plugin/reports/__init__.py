"""Results for people: tables, Pareto fronts and plots."""
