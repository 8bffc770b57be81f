"""What is stored, and how results are scored and compared."""
