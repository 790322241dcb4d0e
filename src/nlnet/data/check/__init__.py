"""`nlnet check-data`: opening every video, and reporting on them."""
