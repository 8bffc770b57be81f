"""What every layer leans on: errors, settings, storage and progress."""
