"""One importer for each other codebase's checkpoints."""
