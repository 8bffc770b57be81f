"""Why a head decided as it did: verdicts with their evidence, and the reports that show them."""
